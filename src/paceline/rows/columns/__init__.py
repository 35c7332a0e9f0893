"""The codecs that turn each kind of column into arrays, and scores back into predictions."""
