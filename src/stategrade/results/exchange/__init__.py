"""Export a run's attempts, and import exports and other harnesses' results into a run file."""
