"""Compare an attempt's changes with the required ones, and explain failures. Every function here is pure.

Start at `findings.py`. It builds two graphs of rows (`graph.py`) and asks whether they match exactly (`matcher.py`). If
they do not, it finds the closest match (`nearest.py`) and reports the differences.
"""
