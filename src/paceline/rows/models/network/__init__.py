"""The network of a model of rows, on torch."""
