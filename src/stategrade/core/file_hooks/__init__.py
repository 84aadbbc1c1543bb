"""Log the files that an agent's or a suite's code uses, in this process and in its child processes."""
