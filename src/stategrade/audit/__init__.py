"""Plays each task of a suite in many ways, with no model, to learn whether its verdicts can be trusted."""
