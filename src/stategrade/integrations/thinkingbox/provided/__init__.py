"""What a dataset's tests and fixtures import from `thinkingbox`, so that they run without that package."""
