"""Hold the import paths that trainers' configuration files name."""
