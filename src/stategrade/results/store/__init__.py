"""Read and write the run file, a SQLite database that holds the attempts of one run."""
