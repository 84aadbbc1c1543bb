"""Start a suite's MCP servers and call their tools."""
