"""Turn files into batches of NumPy arrays, without importing torch."""
