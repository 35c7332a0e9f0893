"""What each threshold between two classes gives, and the one that a rule asks for."""

from dataclasses import dataclass

import numpy as np

from paceline.metrics.intervals import lower_bound
from paceline.metrics.ranking import sides

STEPS = 200
"""Of each class's rows, so the recall moves by half a point at a time."""

MARGINS = {"recall": 1.28, "precision": 1.65}
"""Standard errors by which a rule must hold, so that it holds nine times in ten on new rows. Precision needs
more, since it goes up and down along the thresholds and the luckiest is chosen."""

Counts = list[list[float]]
"""Some log-odds of the second class, in rising order, and the weight of each class's rows below each."""


def counts_below(margins: np.ndarray, is_second: np.ndarray, weights: np.ndarray) -> Counts | None:
    """None unless both classes have rows."""
    first, second = sides(margins, is_second, weights)
    if not (first.total and second.total and np.isfinite(margins).all()):
        return None
    distinct = np.unique(margins)
    # Half-way between two rows, so that no rounding moves a row across.
    between = np.concatenate([[distinct[0] - 1], (distinct[:-1] + distinct[1:]) / 2, [distinct[-1] + 1]])
    shares = np.linspace(0, 1, STEPS + 1)
    marks = [np.quantile(margins[own], shares, method="nearest") for own in (is_second, ~is_second)]
    places = distinct.searchsorted(np.concatenate(marks))
    cuts = between[np.union1d(places, places + 1)]
    return [cuts.round(6).tolist(), first.below(cuts).round(4).tolist(), second.below(cuts).round(4).tolist()]


@dataclass(frozen=True)
class Curve:
    """From the highest threshold to the lowest."""

    log_odds: np.ndarray
    hits: np.ndarray
    false: np.ndarray
    effective_rows: tuple[float, float] | None = None
    """The independent rows behind the negatives and the positives. Without them, a rule has no margin."""

    @staticmethod
    def of(counts: Counts, positive: int, effective_rows: list[float] | None = None) -> "Curve":
        cuts, first, second = np.array(counts)
        rows = (effective_rows[1 - positive], effective_rows[positive]) if effective_rows else None
        if positive == 0:
            return Curve(-cuts, first, second, rows)
        return Curve(cuts[::-1], (second[-1] - second)[::-1], (first[-1] - first)[::-1], rows)

    @property
    def recall(self) -> np.ndarray:
        return self.hits / self.hits[-1]

    @property
    def precision(self) -> np.ndarray:
        return self.hits / np.maximum(self.hits + self.false, 1e-12)

    def best_f1(self) -> float:
        """One threshold's F1 is noisy, so it is averaged with those of about the same recall."""
        f1 = 2 * self.hits / (self.hits + self.false + self.hits[-1])
        flagged = self.hits + self.false
        near = np.abs(flagged[:, None] - flagged) <= 0.03 * flagged[:, None]
        return float(self.log_odds[(near @ f1 / near.sum(1)).argmax()])

    def assured(self, score: str) -> np.ndarray:
        """Return a lower confidence bound on each threshold's recall or precision."""
        shares = self.recall if score == "recall" else self.precision
        if not self.effective_rows:
            return shares + 1e-9
        negatives, positives = self.effective_rows
        rows = np.full(len(shares), positives)
        if score == "precision":
            # A row of each class stands for that class's mean weight.
            squares = self.hits * self.hits[-1] / positives + self.false * self.false[-1] / negatives
            rows = np.square(self.hits + self.false) / squares.clip(1e-12)
        # Half a row less makes the bound about as strict as the exact binomial one.
        return lower_bound((shares - 0.5 / rows.clip(0.5)).clip(0), rows, MARGINS[score])

    def reaching_recall(self, least: float) -> float:
        """Return the highest threshold that can promise it. If none can, then the one that promises most."""
        assured = self.assured("recall")
        return float(self.log_odds[(assured >= min(least, assured.max())).argmax()])

    def reaching_precision(self, least: float) -> float:
        """The same, with the most recall."""
        assured = self.assured("precision")
        return float(self.log_odds[np.where(assured >= min(least, assured.max()), self.hits, -1).argmax()])
