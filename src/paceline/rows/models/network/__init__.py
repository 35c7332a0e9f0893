"""The PyTorch network of a model that predicts from rows."""
