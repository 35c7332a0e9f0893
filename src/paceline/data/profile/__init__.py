"""What a table's columns hold, and what is wrong with them."""
