"""`tb mcp-start`: the protocol of ThinkingBox's session proxy, served from forked servers."""
