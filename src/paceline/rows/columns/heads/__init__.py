"""One module for each kind of target column. None of them imports torch."""
