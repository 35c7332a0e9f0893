"""The default settings, chosen from a summary of the data."""
