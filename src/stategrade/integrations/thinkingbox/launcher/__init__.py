"""Runs under the servers' own interpreter, which may be Python 3.10 and has nothing of ours installed.

So these files use the standard library alone, and import each other by relative names.
"""
