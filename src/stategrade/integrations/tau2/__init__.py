"""Run τ²-bench from its checkout, and read its results and those of τ-bench."""
