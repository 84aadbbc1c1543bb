"""Pure functions from net changes and transcripts to findings."""
