"""Simulate a user with English patterns, without a model."""
