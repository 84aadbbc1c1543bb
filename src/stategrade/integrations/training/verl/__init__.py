"""Train on a cluster with verl. `rows` and `reward` can be imported without verl."""
