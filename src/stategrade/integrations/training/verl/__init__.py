"""Training on a cluster with verl. `rows`, `reward` and `stations` can be imported without it."""
