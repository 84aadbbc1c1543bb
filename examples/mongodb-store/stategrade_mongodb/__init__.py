"""A store that gives each attempt its own copy of a MongoDB database."""
