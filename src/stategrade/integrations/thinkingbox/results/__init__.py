"""Read, write, import, export and display ThinkingBox's result files."""
