"""Start a server's processes on the suite's clock."""
