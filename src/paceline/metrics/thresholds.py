"""Compute a binary classifier's precision-recall curve, and choose a threshold on it."""

from dataclasses import dataclass

import numpy as np

from paceline.metrics.intervals import wilson_lower_bound
from paceline.metrics.ranking import split_scores_by_class

STEPS = 200
"""Thresholds lie at this many quantiles of each class, so recall moves by half a point at a time."""

MARGINS = {"recall": 1.28, "precision": 1.65}
"""A required recall or precision must hold by this many standard errors, so that it holds nine times in ten
on new rows. Precision needs more, since it is not monotonic in the threshold and the luckiest is chosen."""

Counts = list[list[float]]
"""These are ascending thresholds on the log-odds of class 1, and each class's total weight below each."""


def counts_below(log_odds: np.ndarray, is_second: np.ndarray, weights: np.ndarray) -> Counts | None:
    """Return candidate thresholds and each class's weight below them, or None unless both have rows."""
    first, second = split_scores_by_class(log_odds, is_second, weights)
    if not (first.total and second.total and np.isfinite(log_odds).all()):
        return None
    distinct = np.unique(log_odds)
    # Thresholds lie half-way between two rows, so that no rounding moves a row across.
    midpoints = np.concatenate([[distinct[0] - 1], (distinct[:-1] + distinct[1:]) / 2, [distinct[-1] + 1]])
    levels = np.linspace(0, 1, STEPS + 1)
    quantiles = [np.quantile(log_odds[rows], levels, method="nearest") for rows in (is_second, ~is_second)]
    positions = distinct.searchsorted(np.concatenate(quantiles))
    thresholds = midpoints[np.union1d(positions, positions + 1)]
    return [
        thresholds.round(6).tolist(),
        first.below(thresholds).round(4).tolist(),
        second.below(thresholds).round(4).tolist(),
    ]


@dataclass(frozen=True)
class ThresholdCurve:
    """The weights of true positives (`hits`) and false positives at each threshold, highest first."""

    log_odds: np.ndarray
    hits: np.ndarray
    false: np.ndarray
    effective_rows: tuple[float, float] | None = None
    """These are the effective sample sizes of the negatives and positives. If None, bounds have no margin."""

    @staticmethod
    def of(counts: Counts, positive: int, effective_rows: list[float] | None = None) -> "ThresholdCurve":
        """Build the curve for the given positive class from the result of `counts_below`."""
        thresholds, first, second = np.array(counts)
        rows = (effective_rows[1 - positive], effective_rows[positive]) if effective_rows else None
        if positive == 0:
            return ThresholdCurve(-thresholds, first, second, rows)
        return ThresholdCurve(thresholds[::-1], (second[-1] - second)[::-1], (first[-1] - first)[::-1], rows)

    @property
    def recall(self) -> np.ndarray:
        return self.hits / self.hits[-1]

    @property
    def precision(self) -> np.ndarray:
        return self.hits / np.maximum(self.hits + self.false, 1e-12)

    def best_f1(self) -> float:
        """Return the threshold with the best F1. F1 is noisy, so it is averaged over nearby thresholds."""
        predicted = self.hits + self.false
        f1 = 2 * self.hits / (predicted + self.hits[-1])
        near = np.abs(predicted[:, None] - predicted) <= 0.03 * predicted[:, None]
        return float(self.log_odds[(near @ f1 / near.sum(1)).argmax()])

    def confidence_bound(self, score: str) -> np.ndarray:
        """Return a lower confidence bound on each threshold's recall or precision."""
        values = self.recall if score == "recall" else self.precision
        if not self.effective_rows:
            return values + 1e-9
        negatives, positives = self.effective_rows
        rows = np.full(len(values), positives)
        if score == "precision":
            # A row of each class stands for that class's mean weight.
            squares = self.hits * self.hits[-1] / positives + self.false * self.false[-1] / negatives
            rows = np.square(self.hits + self.false) / squares.clip(1e-12)
        # Half a row less makes the bound about as strict as the exact binomial one. Precision gives up one
        # more, since among a few rows only a lucky threshold would pass.
        spared = 0.5 if score == "recall" else 1.5
        return wilson_lower_bound((values - spared / rows.clip(0.5)).clip(0), rows, MARGINS[score])

    def threshold_for_recall(self, minimum: float) -> float:
        """Return the highest threshold whose recall bound reaches `minimum`, or else has the best bound."""
        lower_bounds = self.confidence_bound("recall")
        return float(self.log_odds[(lower_bounds >= min(minimum, lower_bounds.max())).argmax()])

    def threshold_for_precision(self, minimum: float) -> float:
        """Return the threshold with the most recall among those whose precision bound reaches `minimum`.

        If none does, return the one with the best bound.
        """
        lower_bounds = self.confidence_bound("precision")
        is_met = lower_bounds >= min(minimum, lower_bounds.max())
        return float(self.log_odds[np.where(is_met, self.hits, -1).argmax()])

    def cheapest_threshold(self, miss_cost: float) -> float:
        """Return the threshold with the least cost, if a miss costs as much as `miss_cost` false alarms.

        Many thresholds cost nearly the same, and the luckiest is no better on new rows. So they are
        averaged, each weighted by how far its cost is from the least in units of that gap's own noise.
        """
        costs = miss_cost * (self.hits[-1] - self.hits) + self.false
        best = costs.argmin()
        negatives, positives = self.effective_rows or (self.false[-1], self.hits[-1])
        variances = miss_cost**2 * np.abs(self.hits - self.hits[best]) * self.hits[-1] / positives
        variances += np.abs(self.false - self.false[best]) * self.false[-1] / negatives
        weights = np.exp(-np.square(costs - costs[best]) / (2 * variances.clip(1e-12)))
        return float(np.average(self.log_odds, weights=weights))

    def threshold_for_share(self, share: float) -> float:
        """Return the threshold from which that share of the rows is predicted positive."""
        predicted_positives = self.hits + self.false
        return float(np.interp(share * predicted_positives[-1], predicted_positives, self.log_odds))
