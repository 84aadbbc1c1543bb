"""Read the results of τ-bench and τ²-bench."""
