"""Render a run, a comparison or an experiment as one HTML file that needs no network."""
