"""Limit what a model stores in plain text about its training rows, since it is shared more widely."""

MIN_SHARED_ROWS = 10
"""A model stores a value or a summary in plain text only if at least this many training rows share it.

A value with fewer can point to a person. Publishers of statistics suppress cells below 5 or 10 rows for the
same reason, and the stricter limit allows for a person who has several rows.
"""
