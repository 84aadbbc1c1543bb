"""Model providers behind one conversation interface."""
