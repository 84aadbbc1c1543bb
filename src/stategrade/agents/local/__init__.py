"""Drive a local model token by token. `train` tunes such a model, and `--agent hf:MODEL` runs one."""
