"""Define the config schema, and load settings while tracking where each one came from."""
