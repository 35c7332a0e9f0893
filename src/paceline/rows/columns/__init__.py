"""The codecs that turn each kind of column into arrays, and model outputs back into predictions."""
