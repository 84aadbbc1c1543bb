"""Implement `tb mcp-start`, which speaks the protocol of ThinkingBox's session proxy and forks a server per session."""
