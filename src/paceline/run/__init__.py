"""A run folder and a model folder, for any family of model."""
