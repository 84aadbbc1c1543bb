"""`tb agg`, `tb pp` and `tb sbs`: views of a file of ThinkingBox's results."""
