"""Models of rows: any inputs, and any number of heads."""
