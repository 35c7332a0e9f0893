"""One file for each kind of column that a model predicts. No torch."""
