"""Start a dataset's MCP servers, and give each attempt its own process of each one."""
