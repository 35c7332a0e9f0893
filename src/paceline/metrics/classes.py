"""Compute classification metrics from mergeable counts. A true label below 0 was not seen in training."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from paceline.metrics import Metrics, ranking

CALIBRATION_BINS = 15


def ratio(total: float, count: float) -> float | None:
    """Return `total / count`, or None if `count` is 0."""
    return float(total / count) if count else None


@dataclass
class ClassCounts:
    """Per-class totals of true positives (`hits`), predictions and true labels, with the summed loss.

    All fields except `rows` and `unseen` are sums of sample weights.
    """

    hits: np.ndarray
    predicted: np.ndarray
    actual: np.ndarray
    unseen_weights: Counter[int] = field(default_factory=Counter)
    rows: int = 0
    unseen: int = 0
    loss: float = 0.0
    known: float = 0.0

    def count(self, known: np.ndarray, losses: np.ndarray, weights: np.ndarray) -> None:
        """Add a batch's row counts and loss. `known` marks the rows whose label was seen in training."""
        self.rows, self.unseen = self.rows + len(known), self.unseen + int((~known).sum())
        self.loss += float((losses * weights)[known].sum())
        self.known += float(weights[known].sum())

    def f1(self) -> tuple[float | None, float | None]:
        """Return the micro and macro F1.

        As in scikit-learn, the macro average is over the labels that were predicted or true.
        """
        denominators = self.predicted + self.actual
        micro = ratio(2 * self.hits.sum(), denominators.sum() + self.unseen_weights.total())
        class_f1 = 2 * self.hits[denominators > 0] / denominators[denominators > 0]
        return micro, ratio(class_f1.sum(), len(class_f1) + len(self.unseen_weights))


@dataclass
class CategoryScores(ClassCounts):
    """An accumulator of the metrics of a single-label classifier."""

    bins: np.ndarray = field(default_factory=lambda: np.zeros((3, CALIBRATION_BINS)))
    """Each calibration bin has its total weight, its correct weight and its summed confidence."""
    margins: list[tuple[int, np.ndarray, np.ndarray | None]] = field(default_factory=list)
    """For two classes, each entry has a true class, its rows' log-odds of class 1, and any weights."""

    @staticmethod
    def empty(classes: int) -> "CategoryScores":
        return CategoryScores(*np.zeros((3, classes)))

    def add(
        self,
        truth: np.ndarray,
        predicted: np.ndarray,
        log_probs: np.ndarray,
        losses: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        """Accumulate one batch of true and predicted class ids."""
        classes, known, correct = len(self.hits), truth >= 0, truth == predicted
        self.hits += np.bincount(truth[correct], weights[correct], classes)
        self.predicted += np.bincount(predicted, weights, classes)
        self.actual += np.bincount(truth[known], weights[known], classes)
        for label, weight in zip(truth[~known].tolist(), weights[~known].tolist(), strict=True):
            self.unseen_weights[label] += weight
        self.count(known, losses, weights)
        confidence = np.exp(log_probs[np.arange(len(truth)), predicted])
        bin_ids = (np.nan_to_num(confidence) * CALIBRATION_BINS).astype(int).clip(0, CALIBRATION_BINS - 1)
        self.bins += [
            np.bincount(bin_ids, weights * values, CALIBRATION_BINS) for values in (1, correct, confidence)
        ]
        for class_id in range(2) if classes == 2 else ():
            in_class = truth == class_id
            margins = (log_probs[in_class, 1] - log_probs[in_class, 0]).astype(np.float32)
            class_weights = weights[in_class]
            self.margins.append((class_id, margins, class_weights if (class_weights != 1).any() else None))

    def result(self) -> Metrics:
        total_weight = self.predicted.sum()
        return {
            "loss": ratio(self.loss, self.known),
            "accuracy": ratio(self.hits.sum(), total_weight),
            "macro_f1": self.f1()[1],
            "calibration_error": ratio(np.abs(self.bins[1] - self.bins[2]).sum(), total_weight),
            "rows": self.rows,
            "unseen": self.unseen,
        }

    def binary_metrics(self, positive: int) -> Metrics:
        """Return the binary metrics for the given positive class.

        As in scikit-learn, the precision is 0 if nothing is predicted positive.
        """
        hits, predicted, actual = self.hits[positive], self.predicted[positive], self.actual[positive]
        sign = 2 * positive - 1
        negatives, positives = self._sort_scores(1 - positive, sign), self._sort_scores(positive, sign)
        return {
            "roc_auc": ranking.roc_auc(negatives, positives),
            "average_precision": ranking.average_precision(negatives, positives),
            "precision": ratio(hits, predicted or actual),
            "recall": ratio(hits, actual),
            "f1": ratio(2 * hits, predicted + actual),
        }

    def positive_shares(self, positive: int) -> Metrics:
        """Return the shares of the rows that are predicted positive, and that are positive."""
        total = self.predicted.sum()
        return {
            "predicted_positive": ratio(self.predicted[positive], total),
            "actual_positive": ratio(self.actual[positive], total),
        }

    def mean_cost(self, positive: int, miss_cost: float) -> float | None:
        """Return the cost for each row, if a false alarm costs 1 and a miss costs `miss_cost`."""
        misses, false_alarms = (self.actual - self.hits)[positive], (self.predicted - self.hits)[positive]
        return ratio(miss_cost * misses + false_alarms, self.predicted.sum())

    def _sort_scores(self, class_id: int, sign: int) -> ranking.SortedScores:
        """Return the sorted log-odds of one true class's rows, multiplied by `sign`."""
        parts = [entry[1:] for entry in self.margins if entry[0] == class_id]
        scores = np.concatenate([np.empty(0, np.float32), *(sign * margins for margins, _ in parts)])
        if all(weights is None for _, weights in parts):
            return ranking.SortedScores(scores)
        weights = np.concatenate([np.ones(len(m)) if w is None else w for m, w in parts])
        return ranking.SortedScores(scores, weights)
