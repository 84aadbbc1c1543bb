"""Store a run's attempts, compute its statistics and write its reports."""
