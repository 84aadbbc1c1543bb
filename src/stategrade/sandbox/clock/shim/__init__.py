"""Code that runs inside a server's own interpreter, to set its clock.

It uses only the standard library of Python 3.8, and imports nothing else of stategrade.
"""
