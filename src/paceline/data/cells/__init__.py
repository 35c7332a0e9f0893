"""What the cells of a column mean: text, numbers, dates, labels or vectors."""
