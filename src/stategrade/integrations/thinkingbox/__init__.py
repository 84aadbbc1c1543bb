"""Run ThinkingBox's datasets, and provide its commands and file formats."""
