"""Serves each attempt's tools to an outside agent, over MCP."""
