"""A model that is driven token by token: what `train` tunes, and what `--agent hf:MODEL` runs."""
