"""The workflows behind the commands and the Python API, with one module for each command."""
