"""Finds what an own agent is made of, so that a run is not resumed with another."""
