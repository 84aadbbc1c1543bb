"""Keep a suite's processes and Python tools from the source and from the outside."""
