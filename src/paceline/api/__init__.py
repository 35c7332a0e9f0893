"""The Python API, which offers the commands of `cli` as functions."""
