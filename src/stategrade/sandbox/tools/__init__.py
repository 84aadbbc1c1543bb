"""Provide the tools that an agent calls: Python functions and MCP servers."""
