"""Give each attempt its own copy of a database, and report what changed in it."""
