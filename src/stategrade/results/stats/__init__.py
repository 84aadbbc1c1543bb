"""Compute measures of reliability from counts of passes. All functions here are pure."""
