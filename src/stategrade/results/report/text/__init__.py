"""Lay out reports for the terminal and for Markdown."""
