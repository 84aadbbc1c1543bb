"""Load a ThinkingBox dataset as a suite, and run it on its own servers."""
