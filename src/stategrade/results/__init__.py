"""Store the attempts of a run, compute statistics from them, and report, import and export them."""
