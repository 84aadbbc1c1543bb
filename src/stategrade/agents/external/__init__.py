"""Run the user's own agent: a Python function, a command or a web service."""
