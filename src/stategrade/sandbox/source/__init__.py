"""Keeps everything that a run starts from writing to the database that the suite names."""
