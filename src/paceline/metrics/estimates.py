"""Compute the main metrics of weighted rows, with the per-row influences that give confidence intervals."""

from collections.abc import Mapping, Sequence

import numpy as np

from paceline.metrics import ranking
from paceline.metrics.intervals import Estimate, estimate_mean, estimate_ratio
from paceline.metrics.texts import rouge


def values_of(estimates: Mapping[str, Estimate]) -> dict[str, float]:
    return {name: estimate.value for name, estimate in estimates.items()}


def estimate_class_metrics(
    truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray
) -> dict[str, Estimate]:
    """Estimate accuracy and macro F1. Labels below 0 were not seen in training, and count as one class."""
    truth, predicted, true_positives = truth.clip(-1) + 1, predicted + 1, weights * (truth == predicted)
    class_count = max(truth.max(), predicted.max()) + 1
    denominators = np.bincount(truth, weights, class_count) + np.bincount(predicted, weights, class_count)
    macro, gain, cost = _compute_macro_f1(np.bincount(truth, true_positives, class_count), denominators)
    influence = true_positives * gain[truth] - weights * (cost[truth] + cost[predicted])
    return {
        "accuracy": estimate_ratio(true_positives, weights),
        "macro_f1": Estimate(macro, influence, (weights,)),
    }


def estimate_multilabel_metrics(
    truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray
) -> dict[str, Estimate]:
    """Estimate micro and macro F1. `truth` and `predicted` are boolean arrays of shape [rows, labels]."""
    true_positives = (truth & predicted).astype(np.float32)
    denominators = truth.astype(np.float32) + predicted
    macro, gain, cost = _compute_macro_f1(weights @ true_positives, weights @ denominators)
    return {
        "micro_f1": estimate_ratio(2 * weights * true_positives.sum(1), weights * denominators.sum(1)),
        "macro_f1": Estimate(macro, weights * (true_positives @ gain - denominators @ cost), (weights,)),
    }


def estimate_binary_metrics(
    truth: np.ndarray, predicted: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> dict[str, Estimate]:
    """Estimate ROC AUC, average precision, precision, recall and F1.

    `truth` and `predicted` mark the rows of the positive class. Both classes must have nonzero weight.
    """
    positives = weights * truth
    predicted_positives = weights * predicted
    true_positives = weights * (truth & predicted)
    auc = estimate_mean(ranking.auc_by_row(scores, truth, weights))
    return {
        "roc_auc": Estimate(auc.value, auc.influence, (positives, weights - positives)),
        "average_precision": _estimate_average_precision(truth, scores, weights),
        "precision": estimate_ratio(true_positives, predicted_positives),
        "recall": estimate_ratio(true_positives, positives),
        "f1": estimate_ratio(2 * true_positives, positives + predicted_positives),
    }


def estimate_regression_metrics(
    truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray
) -> dict[str, Estimate]:
    """Estimate RMSE, MAE and R²."""
    mse = estimate_mean(np.square(truth - predicted), weights)
    variance = estimate_mean(np.square(truth - estimate_mean(truth, weights).value), weights)
    rmse, scale = mse.value**0.5, variance.value or 1.0
    unexplained = mse.value / scale
    return {
        "rmse": Estimate(rmse, mse.influence / (2 * rmse or 1.0)),
        "mae": estimate_mean(np.abs(truth - predicted), weights),
        "r2": Estimate(1 - unexplained, (unexplained * variance.influence - mse.influence) / scale),
    }


def estimate_text_metrics(
    truth: Sequence[str], generated: Sequence[str], weights: np.ndarray
) -> dict[str, Estimate]:
    """Estimate ROUGE-1 and ROUGE-L of generated texts."""
    unigrams, subsequences = np.array([rouge(*pair) for pair in zip(truth, generated, strict=True)]).T
    return {
        "rouge_1": estimate_ratio(weights * unigrams, weights),
        "rouge_l": estimate_ratio(weights * subsequences, weights),
    }


def _compute_macro_f1(
    true_positives: np.ndarray, denominators: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return macro F1, its gain per true positive of each class, and its cost per unit of each denominator.

    A class's denominator is the weight of its true rows plus that of its predicted rows.
    """
    is_present = denominators > 0
    gain = np.divide(2, denominators * is_present.sum(), np.zeros(len(true_positives)), where=is_present)
    return float(true_positives @ gain), gain, gain**2 * true_positives * is_present.sum() / 2


def _estimate_average_precision(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> Estimate:
    order = np.argsort(-scores, kind="stable")
    is_positive, sorted_weights = truth[order], weights[order]
    positives, predicted_positives = sorted_weights * is_positive, sorted_weights.cumsum().clip(1e-12)
    precisions = positives.cumsum() / predicted_positives
    mean_precision = estimate_mean(precisions, positives)
    # A row also moves the precision at each positive that is ranked below it.
    rise, fall = (np.cumsum((positives * part / predicted_positives)[::-1])[::-1] for part in (1, precisions))
    influence = np.empty(len(order))
    influence[order] = (
        mean_precision.influence + sorted_weights * (is_positive * rise - fall) / positives.sum()
    )
    return Estimate(mean_precision.value, influence, (weights * truth,))
