"""Implement ThinkingBox's commands and config files on stategrade's runner."""
