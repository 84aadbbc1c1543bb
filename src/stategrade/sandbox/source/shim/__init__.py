"""Code that runs inside every Python and Node process of a run, to refuse writes to the source.

It uses only the standard library of Python 3.8, and imports nothing else of stategrade.
"""
