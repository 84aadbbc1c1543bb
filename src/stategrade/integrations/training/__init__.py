"""Tune a model with the verdict as its reward, and prepare the tasks and data for that."""
