"""Compute scorecards, comparisons and gates from run files, and format them for people and programs."""
