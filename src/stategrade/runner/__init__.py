"""Many attempts: who plays, in what order, and into which file."""
