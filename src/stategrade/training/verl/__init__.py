"""Hold the import paths that verl's configuration names. See docs/training.md."""
