"""Read logged conversations, in any supported format, one at a time."""
