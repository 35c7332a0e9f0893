"""Saved models, and scoring and predicting with them."""
