"""Grade stored attempts again with the current version of their suite."""
