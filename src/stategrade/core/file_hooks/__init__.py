"""Logs the files that an agent's or a suite's code uses, in this process and in those that it starts."""
