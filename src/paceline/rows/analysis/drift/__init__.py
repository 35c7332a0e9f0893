"""Finding how new rows differ from the training rows, without labels."""
