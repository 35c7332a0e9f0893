"""What a model may spell out about its training rows, since it is shared more widely than they are."""

MIN_SHARED_ROWS = 10
"""The fewest training rows that must share a value, or go into a summary, before a model spells it out.

A value with fewer can point to a person. Publishers of statistics suppress cells below 5 or 10 rows for the
same reason, and the stricter limit allows for a person who has several rows.
"""
