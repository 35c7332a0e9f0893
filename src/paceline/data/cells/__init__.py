"""Parsers that read a column's cells as text, numbers, dates, labels or vectors."""
