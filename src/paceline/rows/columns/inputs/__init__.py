"""One module for each kind of input column. None of them imports torch."""
