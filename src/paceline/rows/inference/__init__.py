"""A trained model applied to files and data frames."""
