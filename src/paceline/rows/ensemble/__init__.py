"""Scheduling an ensemble's members, scoring them out of fold, and fitting their weights."""
