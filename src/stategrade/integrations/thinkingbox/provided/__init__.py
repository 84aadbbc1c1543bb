"""Provide what a dataset's tests and fixtures import from `thinkingbox`, so that they run without that package.

The public names and signatures here are ThinkingBox's.
"""
