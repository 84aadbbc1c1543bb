"""Tuning a model with the verdict as its reward."""
