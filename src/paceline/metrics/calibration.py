"""Fitting how scores become chances and decisions."""

from collections.abc import Callable

import numpy as np

LOWEST_TEMPERATURE, HIGHEST_TEMPERATURE = 0.1, 20.0
PRIOR_ROWS = 2.0
"""A pull towards no change, so that a few rows that are all right do not make a model certain."""
_THRESHOLDS = np.linspace(-5, 2, 71)


def log_softmax(scores: np.ndarray) -> np.ndarray:
    shifted = scores - scores.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def log_sigmoid(scores: np.ndarray) -> np.ndarray:
    return -np.logaddexp(0, -scores)


def softmax_temperature(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray | float = 1.0) -> float:
    """The temperature with the lowest cross-entropy."""
    scores = (scores - scores.max(1, keepdims=True)).astype(np.float32)
    wanted = float((weights * scores[np.arange(len(truth)), truth]).sum(dtype=np.float64))

    def slopes(sharpness: float) -> tuple[float, float]:
        odds = np.exp(scores * np.float32(sharpness))
        products, totals = odds * scores, odds.sum(1, dtype=np.float64)
        means = products.sum(1) / totals
        variances = (products * scores).sum(1) / totals - means**2
        return float((weights * means).sum()) - wanted, float((weights * variances).sum())

    return _minimise(slopes)


def sigmoid_temperature(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray | float = 1.0) -> float:
    def slopes(sharpness: float) -> tuple[float, float]:
        chances = 0.5 + 0.5 * np.tanh(scores * (sharpness / 2))
        first, second = ((chances - truth) * scores).sum(1), (chances * (1 - chances) * scores**2).sum(1)
        return float((weights * first).sum()), float((weights * second).sum())

    return _minimise(slopes)


def thresholds(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The log-odds above which each label is predicted.

    A label's own best F1 is noisy, so its curve is smoothed, and a rare label keeps near the common one.
    """
    weights = weights.astype(np.float32)
    positives = weights @ truth
    hits, predicted = np.zeros((2, len(_THRESHOLDS), scores.shape[1]))
    for i, threshold in enumerate(_THRESHOLDS):
        above = scores > threshold
        hits[i], predicted[i] = weights @ (above & truth), weights @ above
    kernel = np.exp(-0.5 * ((_THRESHOLDS[:, None] - _THRESHOLDS) / 0.25) ** 2)
    kernel /= kernel.sum(1, keepdims=True)
    near_even_odds = -1e-4 * np.abs(_THRESHOLDS)
    micro = kernel @ (2 * hits.sum(1) / (predicted.sum(1) + positives.sum()).clip(1))
    common = _THRESHOLDS[(micro + near_even_odds).argmax()]
    own = _THRESHOLDS[
        (kernel @ (2 * hits / (predicted + positives).clip(1)) + near_even_odds[:, None]).argmax(0)
    ]
    return common + (own - common) * positives / (positives + 20)


def _minimise(slopes: Callable[[float], tuple[float, float]]) -> float:
    """Newton's method on the inverse temperature, in which the loss is convex, kept inside a bracket."""
    low, high, sharpness = 1 / HIGHEST_TEMPERATURE, 1 / LOWEST_TEMPERATURE, 1.0
    for _ in range(25):
        slope, curvature = slopes(sharpness)
        slope, curvature = slope + PRIOR_ROWS * (1 - 1 / sharpness), curvature + PRIOR_ROWS / sharpness**2
        if not np.isfinite(slope + curvature):
            return 1.0
        low, high = (low, sharpness) if slope > 0 else (sharpness, high)
        step = -slope / curvature
        if abs(step) < 1e-3 * sharpness:
            break
        sharpness = sharpness + step if low < sharpness + step < high else (low * high) ** 0.5
    return round(1 / sharpness, 4)
