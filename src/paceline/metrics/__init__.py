"""Scores kept as sums and counts, so that any slicing of the data gives the same result."""

from typing import Any

Metrics = dict[str, float | None]
"""Scores by name. One that is undefined is None."""
Evaluation = dict[str, Any]
"""As `evaluate --json` prints it: metrics, and for a model of rows each head's own under `heads`."""
