"""Writes a new suite: a small one to start from, or a draft for the user's own database."""
