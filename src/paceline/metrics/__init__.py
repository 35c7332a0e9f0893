"""Metrics are accumulated as sums and counts, so that any batching of the data gives the same result."""

from typing import Any

Metrics = dict[str, float | None]
"""This maps each metric's name to its value, or to None if it is undefined."""
Evaluation = dict[str, Any]
"""This is what `evaluate --json` prints: metrics and, for a model of rows, each head's under `heads`."""
