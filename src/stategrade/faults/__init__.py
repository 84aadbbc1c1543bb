"""Tools that fail on purpose."""
