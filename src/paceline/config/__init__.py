"""The settings schema, and loading settings with the place that each came from."""
