"""One file for each kind of column that a model reads. No torch."""
