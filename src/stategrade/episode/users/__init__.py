"""Simulate the user that an agent talks to."""
