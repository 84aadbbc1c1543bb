"""ThinkingBox datasets: their files, their servers and their test functions."""
