"""Network building blocks, which take plain arguments and depend on neither the config nor files."""

PROJECTION_SCALE = 0.3
"""This scales a language network's output projection. It is here so that the NumPy version needs no torch."""
