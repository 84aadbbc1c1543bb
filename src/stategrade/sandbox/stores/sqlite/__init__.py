"""Copy a SQLite database for each attempt, in memory or as a file."""
