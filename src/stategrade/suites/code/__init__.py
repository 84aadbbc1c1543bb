"""Import a suite's Python files, and keep their state apart between attempts."""
