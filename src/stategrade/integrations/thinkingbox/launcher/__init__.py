"""Run inside a server's process, to freeze its clock, fork it and watch its records.

The server's interpreter may be Python 3.10, and need not have stategrade. So these files use only the standard library,
and import each other by relative names.
"""
