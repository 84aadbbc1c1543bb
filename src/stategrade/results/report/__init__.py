"""What a run file says, for people and for programs."""
