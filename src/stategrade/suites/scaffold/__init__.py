"""Write a new suite: a small starter, or a draft for the user's own database."""
