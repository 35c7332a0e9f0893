"""Score predicted spans by exact match: a span is right only if its place and its label both are."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from paceline.metrics import Metrics
from paceline.metrics.classes import ratio
from paceline.metrics.intervals import Estimate, estimate_ratio

Key = tuple[Any, str]
"""A span's place and its label."""


@dataclass
class SpanScores:
    """Weighted counts of the right, the predicted and the true spans of each label, with the summed loss."""

    hits: Counter[str] = field(default_factory=Counter)
    predicted: Counter[str] = field(default_factory=Counter)
    actual: Counter[str] = field(default_factory=Counter)
    rows: int = 0
    weight: float = 0.0
    loss: float = 0.0

    def add(self, truth: Collection[Key], predicted: Collection[Key], loss: float, weight: float) -> None:
        """Add one row."""
        hits = [key for key in predicted if key in truth]
        for counts, keys in ((self.hits, hits), (self.predicted, predicted), (self.actual, truth)):
            for _, label in keys:
                counts[label] += weight  # type: ignore[assignment]
        self.rows, self.weight, self.loss = self.rows + 1, self.weight + weight, self.loss + weight * loss

    def labels(self) -> list[str]:
        """Return the labels that were predicted or true."""
        return sorted(self.predicted + self.actual)

    def result(self) -> Metrics:
        totals = self.hits, self.predicted, self.actual
        overall = _compute_scores(*(counts.total() for counts in totals))
        by_label: Any = {
            label: _compute_scores(*(counts[label] for counts in totals)) | {"support": self.actual[label]}
            for label in self.labels()
        }
        return {"loss": ratio(self.loss, self.weight), **overall, "rows": self.rows, "labels": by_label}


def _compute_scores(hits: float, predicted: float, actual: float) -> dict[str, Any]:
    """Return F1, precision and recall. As in seqeval, a precision with nothing predicted is 0."""
    if not predicted + actual:
        return dict.fromkeys(("f1", "precision", "recall"))
    f1 = 2 * hits / (predicted + actual)
    return {"f1": f1, "precision": hits / (predicted or 1), "recall": hits / (actual or 1)}


def estimate_span_metrics(counts: np.ndarray, weights: np.ndarray) -> dict[str, Estimate]:
    """Estimate F1, precision and recall from each row's numbers of right, predicted and true spans."""
    hits, predicted, actual = counts.T * weights
    ratios = {"f1": (2 * hits, predicted + actual), "precision": (hits, predicted), "recall": (hits, actual)}
    return {name: estimate_ratio(*parts) for name, parts in ratios.items() if parts[1].any()}
