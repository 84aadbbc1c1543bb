"""Start and supervise the child processes of a run."""
