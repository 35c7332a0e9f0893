"""Scores kept as sums and counts, so that any slicing of the data gives the same result."""
