"""Pure functions from counts of passes to measures of reliability."""
