"""Supervision of the processes that a run starts."""
