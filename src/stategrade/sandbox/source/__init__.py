"""Keep everything that a run starts from writing to the source: the real database that the suite names."""
