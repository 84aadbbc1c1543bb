"""Results that other harnesses made, and our own exports, read into a run file."""
