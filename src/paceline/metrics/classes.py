"""Scores for classes, from counts that merge. True labels below 0 are ones that training did not have."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from paceline.metrics import Metrics

CALIBRATION_BINS = 15


def ratio(total: float, count: float) -> float | None:
    return float(total / count) if count else None


@dataclass
class ClassCounts:
    hits: np.ndarray
    predicted: np.ndarray
    actual: np.ndarray
    strangers: Counter[int] = field(default_factory=Counter)
    rows: int = 0
    unseen: int = 0
    loss: float = 0.0

    def f1(self) -> tuple[float | None, float | None]:
        """Micro and macro.

        The macro mean is over the labels that were predicted or true, as scikit-learn's is.
        """
        involved = self.predicted + self.actual
        micro = ratio(2 * self.hits.sum(), involved.sum() + self.strangers.total())
        scores = 2 * self.hits[involved > 0] / involved[involved > 0]
        return micro, ratio(scores.sum(), len(scores) + len(self.strangers))


@dataclass
class CategoryScores(ClassCounts):
    bins: np.ndarray = field(default_factory=lambda: np.zeros((3, CALIBRATION_BINS)))
    """Rows, hits and summed confidence."""
    margins: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    """For two classes: the scores of the first's rows and of the second's."""

    @staticmethod
    def empty(classes: int) -> "CategoryScores":
        return CategoryScores(*np.zeros((3, classes), np.int64))

    def add(
        self, truth: np.ndarray, predicted: np.ndarray, log_chances: np.ndarray, losses: np.ndarray
    ) -> None:
        classes, known, right = len(self.hits), truth >= 0, truth == predicted
        self.hits += np.bincount(truth[right], minlength=classes)
        self.predicted += np.bincount(predicted, minlength=classes)
        self.actual += np.bincount(truth[known], minlength=classes)
        self.strangers.update(truth[~known].tolist())
        self.rows, self.unseen = self.rows + len(truth), self.unseen + int((~known).sum())
        self.loss += float(losses[known].sum())
        confidence = np.exp(log_chances[np.arange(len(truth)), predicted])
        which = (np.nan_to_num(confidence) * CALIBRATION_BINS).astype(int).clip(0, CALIBRATION_BINS - 1)
        self.bins += [np.bincount(which, weights, CALIBRATION_BINS) for weights in (None, right, confidence)]
        if classes == 2:
            margins = (log_chances[:, 1] - log_chances[:, 0]).astype(np.float32)
            self.margins.append((margins[truth == 0], margins[truth == 1]))

    def result(self) -> Metrics:
        scores = {
            "loss": ratio(self.loss, self.rows - self.unseen),
            "accuracy": ratio(self.hits.sum(), self.rows),
            "macro_f1": self.f1()[1],
        }
        if len(self.hits) == 2:
            sides = [
                np.concatenate([np.empty(0, np.float32), *(pair[i] for pair in self.margins)]) for i in (0, 1)
            ]
            scores["roc_auc"] = roc_auc(*sides)
        calibration = ratio(np.abs(self.bins[1] - self.bins[2]).sum(), self.rows)
        return scores | {"calibration_error": calibration, "rows": self.rows, "unseen": self.unseen}


def roc_auc(negatives: np.ndarray, positives: np.ndarray) -> float | None:
    """The share of pairs in the right order, with a tie as one half."""
    negatives, positives = np.sort(negatives), np.sort(positives)
    pairs = 0
    for block in np.array_split(positives, 1 + len(positives) // 65_536):
        pairs += int(
            negatives.searchsorted(block, "left").sum() + negatives.searchsorted(block, "right").sum()
        )
    return ratio(pairs / 2, len(negatives) * len(positives))
