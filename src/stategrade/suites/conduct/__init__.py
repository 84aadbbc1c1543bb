"""Read and grade `says`, `never_says` and `rules`, which check what the records cannot show."""
