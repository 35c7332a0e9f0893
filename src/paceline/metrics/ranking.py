"""Measure how well scores rank the rows of two classes."""

from collections.abc import Iterator, Sequence

import numpy as np

_BLOCK_ROWS = 65_536


class SortedScores:
    """The sorted scores of one class's rows. Without weights, it takes no more memory than the scores."""

    def __init__(self, scores: np.ndarray, weights: np.ndarray | None = None) -> None:
        self._scores = np.sort(scores)
        self._cumulative_weights = (
            None if weights is None else np.append(0.0, weights[np.argsort(scores)].cumsum())
        )
        self.total = float(len(scores) if self._cumulative_weights is None else self._cumulative_weights[-1])

    def below(self, scores: np.ndarray) -> np.ndarray:
        """Return the total weight of the rows that score less than each of `scores`."""
        return self._sum_weights_before(self._scores.searchsorted(scores, "left"))

    def share_below(self, scores: np.ndarray) -> np.ndarray:
        """Return the fraction of the weight that is below each of `scores`. A tie counts as one half."""
        up_to = self._sum_weights_before(self._scores.searchsorted(scores, "right"))
        return (self.below(scores) + up_to) / 2 / self.total

    def blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the sorted scores and their weights, a block at a time."""
        for start in range(0, len(self._scores), _BLOCK_ROWS):
            scores = self._scores[start : start + _BLOCK_ROWS]
            yield scores, np.diff(self._sum_weights_before(np.arange(start, start + len(scores) + 1)))

    def _sum_weights_before(self, positions: np.ndarray) -> np.ndarray:
        """Return the total weight of the rows before each position in sorted order."""
        return positions if self._cumulative_weights is None else self._cumulative_weights[positions]


def split_scores_by_class(
    scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray
) -> tuple[SortedScores, SortedScores]:
    """Return the sorted scores of the negative rows and of the positive rows."""
    negatives = SortedScores(scores[~is_positive], weights[~is_positive])
    return negatives, SortedScores(scores[is_positive], weights[is_positive])


def roc_auc(negatives: SortedScores, positives: SortedScores) -> float | None:
    """Return the weighted fraction of positive-negative pairs in the right order, or None without any."""
    if not (negatives.total and positives.total):
        return None
    total = sum(float(weights @ negatives.share_below(scores)) for scores, weights in positives.blocks())
    return total / positives.total


def average_precision(negatives: SortedScores, positives: SortedScores) -> float | None:
    """Return the mean precision with each positive row's score as the threshold."""
    total = 0.0
    for scores, weights in positives.blocks():
        true_positives = positives.total - positives.below(scores)
        false_positives = negatives.total - negatives.below(scores)
        total += float(weights @ (true_positives / np.maximum(true_positives + false_positives, 1e-300)))
    return total / positives.total if positives.total else None


def lift_table(
    scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray, shares: Sequence[float]
) -> list[dict[str, float]]:
    """Return the precision, recall and lift of each `top` share of the rows. Tied rows share their places."""
    ranks = np.unique(-scores, return_inverse=True)[1]
    taken, hits = (np.append(0, np.bincount(ranks, weights * rows).cumsum()) for rows in (1, is_positive))
    recalls = (np.interp(shares, taken / taken[-1], hits) / hits[-1]).tolist()
    return [
        {"top": top, "precision": float(recall / top * hits[-1] / taken[-1]), "recall": recall}
        | {"lift": recall / top}
        for top, recall in zip(shares, recalls, strict=True)
    ]


def auc_by_row(scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return per-row values whose mean is the ROC AUC, and whose standard error is DeLong's."""
    negatives, positives = split_scores_by_class(scores, is_positive, weights)
    placements = np.where(is_positive, negatives.share_below(scores), 1 - positives.share_below(scores))
    auc = np.average(placements[is_positive], weights=weights[is_positive])
    class_totals = np.where(is_positive, positives.total, negatives.total)
    return auc + (placements - auc) * weights * len(scores) / class_totals


def balanced_accuracy_by_row(correct: np.ndarray, is_positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return per-row values whose mean and standard error are those of the balanced accuracy."""
    class_ids = is_positive.astype(int)
    totals = np.bincount(class_ids, weights)
    recalls = np.bincount(class_ids, weights * correct) / totals
    return recalls.mean() + (correct - recalls[class_ids]) * weights * len(correct) / 2 / totals[class_ids]
