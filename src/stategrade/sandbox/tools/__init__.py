"""Provide the tools that an agent calls: Python functions, MCP servers and an application's operations."""
