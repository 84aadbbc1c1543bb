"""Set the clock from inside a server's own interpreter.

This code uses only the standard library of Python 3.8, and imports nothing of stategrade.
"""
