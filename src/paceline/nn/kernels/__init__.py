"""Faster versions of operations that torch runs slowly on a CPU, each with a `plain_` reference version."""
