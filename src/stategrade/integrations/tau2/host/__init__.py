"""Run a checkout's own code, in its own interpreter. Nothing here may import the rest of stategrade."""
