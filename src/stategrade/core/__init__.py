"""Define the records, protocols and helpers that every other package shares."""
