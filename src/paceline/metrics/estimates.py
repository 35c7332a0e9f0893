"""The headline scores of weighted rows, each with the influences from which its interval follows."""

from collections.abc import Mapping, Sequence

import numpy as np

from paceline.metrics import ranking
from paceline.metrics.intervals import Estimate, of_mean, of_ratio
from paceline.metrics.texts import rouge


def values_of(estimates: Mapping[str, Estimate]) -> dict[str, float]:
    return {name: estimate.value for name, estimate in estimates.items()}


def for_classes(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> dict[str, Estimate]:
    """Labels below 0 are ones that training did not have, and count as one more class."""
    truth, predicted, hits = truth.clip(-1) + 1, predicted + 1, weights * (truth == predicted)
    size = max(truth.max(), predicted.max()) + 1
    involved = np.bincount(truth, weights, size) + np.bincount(predicted, weights, size)
    macro, by_hit, by_mention = _macro_f1(np.bincount(truth, hits, size), involved)
    influence = hits * by_hit[truth] - weights * (by_mention[truth] + by_mention[predicted])
    return {"accuracy": of_ratio(hits, weights), "macro_f1": Estimate(macro, influence, (weights,))}


def for_labels(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> dict[str, Estimate]:
    """`truth` and `predicted` are boolean [rows, labels]."""
    hits, involved = (truth & predicted).astype(np.float32), truth.astype(np.float32) + predicted
    macro, by_hit, by_mention = _macro_f1(weights @ hits, weights @ involved)
    return {
        "micro_f1": of_ratio(2 * weights * hits.sum(1), weights * involved.sum(1)),
        "macro_f1": Estimate(macro, weights * (hits @ by_hit - involved @ by_mention), (weights,)),
    }


def for_positives(
    truth: np.ndarray, predicted: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> dict[str, Estimate]:
    """`truth` and `predicted` mark the rows of the positive class. Both classes must have weight."""
    positives, flagged, hits = weights * truth, weights * predicted, weights * (truth & predicted)
    area = of_mean(ranking.auc_by_row(scores, truth, weights))
    return {
        "roc_auc": Estimate(area.value, area.influence, (positives, weights - positives)),
        "average_precision": _average_precision(truth, scores, weights),
        "precision": of_ratio(hits, flagged),
        "recall": of_ratio(hits, positives),
        "f1": of_ratio(2 * hits, positives + flagged),
    }


def for_numbers(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> dict[str, Estimate]:
    squared = of_mean(np.square(truth - predicted), weights)
    variance = of_mean(np.square(truth - of_mean(truth, weights).value), weights)
    rmse, scale = squared.value**0.5, variance.value or 1.0
    unexplained = squared.value / scale
    return {
        "rmse": Estimate(rmse, squared.influence / (2 * rmse or 1.0)),
        "mae": of_mean(np.abs(truth - predicted), weights),
        "r2": Estimate(1 - unexplained, (unexplained * variance.influence - squared.influence) / scale),
    }


def for_texts(truth: Sequence[str], written: Sequence[str], weights: np.ndarray) -> dict[str, Estimate]:
    unigrams, subsequences = np.array([rouge(*pair) for pair in zip(truth, written, strict=True)]).T
    return {
        "rouge_1": of_ratio(weights * unigrams, weights),
        "rouge_l": of_ratio(weights * subsequences, weights),
    }


def _macro_f1(hits: np.ndarray, involved: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the score, and for each class its rise with one more hit and its fall with one more mention."""
    used = involved > 0
    by_hit = np.divide(2, involved * used.sum(), np.zeros(len(hits)), where=used)
    return float(hits @ by_hit), by_hit, by_hit**2 * hits * used.sum() / 2


def _average_precision(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> Estimate:
    order = np.argsort(-scores, kind="stable")
    is_positive, ranked = truth[order], weights[order]
    positives, flagged = ranked * is_positive, ranked.cumsum().clip(1e-12)
    precisions = positives.cumsum() / flagged
    direct = of_mean(precisions, positives)
    # A row also moves the precision at each positive that is ranked below it.
    rise, fall = (np.cumsum((positives * part / flagged)[::-1])[::-1] for part in (1, precisions))
    influence = np.empty(len(order))
    influence[order] = direct.influence + ranked * (is_positive * rise - fall) / positives.sum()
    return Estimate(direct.value, influence, (weights * truth,))
