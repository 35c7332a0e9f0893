"""Infer what a table's columns hold, and check them for data quality problems."""
