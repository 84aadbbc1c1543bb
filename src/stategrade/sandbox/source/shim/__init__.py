"""Refuse writes to the source from inside every Python and Node process of a run.

This code uses only the standard library of Python 3.8, and imports nothing of stategrade.
"""
