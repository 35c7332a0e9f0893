"""Opening, splitting, encoding and batching a run's tables."""
