"""Fit the temperatures and thresholds that turn logits into probabilities and decisions."""

from collections.abc import Callable

import numpy as np

LOWEST_TEMPERATURE, HIGHEST_TEMPERATURE = 0.1, 20.0
PRIOR_ROWS = 2.0
"""This prior pulls the temperature towards 1, so that a few correct rows do not make a model certain."""
_THRESHOLDS = np.linspace(-5, 2, 71)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def log_sigmoid(logits: np.ndarray) -> np.ndarray:
    return -np.logaddexp(0, -logits)


def fit_softmax_temperature(
    logits: np.ndarray, truth: np.ndarray, weights: np.ndarray | float = 1.0
) -> float:
    """Return the temperature that minimises the softmax cross-entropy."""
    logits = (logits - logits.max(1, keepdims=True)).astype(np.float32)
    true_logit_sum = float((weights * logits[np.arange(len(truth)), truth]).sum(dtype=np.float64))

    def derivatives(inverse_temperature: float) -> tuple[float, float]:
        exponentials = np.exp(logits * np.float32(inverse_temperature))
        products, totals = exponentials * logits, exponentials.sum(1, dtype=np.float64)
        means = products.sum(1) / totals
        variances = (products * logits).sum(1) / totals - means**2
        return float((weights * means).sum()) - true_logit_sum, float((weights * variances).sum())

    return _fit_temperature(derivatives)


def fit_sigmoid_temperature(
    logits: np.ndarray, truth: np.ndarray, weights: np.ndarray | float = 1.0
) -> float:
    """Return the temperature that minimises the binary cross-entropy over all labels."""

    def derivatives(inverse_temperature: float) -> tuple[float, float]:
        probabilities = 0.5 + 0.5 * np.tanh(logits * (inverse_temperature / 2))
        gradients = ((probabilities - truth) * logits).sum(1)
        curvatures = (probabilities * (1 - probabilities) * logits**2).sum(1)
        return float((weights * gradients).sum()), float((weights * curvatures).sum())

    return _fit_temperature(derivatives)


def fit_platt_scaling(logits: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Return the temperature and bias of a logistic regression on the logits, by damped Newton steps.

    A weak prior that the logits are right keeps it finite if they separate the classes.
    """
    features, prior = np.c_[logits, np.ones_like(logits)], np.array([1.0, 0.0])
    coefficients = np.zeros(2)
    for _ in range(30):
        probabilities = 0.5 + 0.5 * np.tanh(features @ coefficients / 2)
        gradient = features.T @ (weights * (probabilities - truth)) + coefficients - prior
        hessian = (features.T * weights * probabilities * (1 - probabilities)) @ features + np.eye(2)
        coefficients -= np.linalg.solve(hessian, gradient).clip(-0.5, 0.5)
    return float(1 / max(coefficients[0], 0.05)), float(coefficients[1])


def fit_label_thresholds(logits: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the logit threshold above which each label is predicted, tuned for F1.

    One label's best F1 is noisy, so its curve is smoothed, and a rare label's threshold is shrunk towards
    the one that is best for all labels together.
    """
    weights = weights.astype(np.float32)
    positives = weights @ truth
    true_positives, predicted = np.zeros((2, len(_THRESHOLDS), logits.shape[1]))
    for i, threshold in enumerate(_THRESHOLDS):
        above = logits > threshold
        true_positives[i], predicted[i] = weights @ (above & truth), weights @ above
    kernel = np.exp(-0.5 * ((_THRESHOLDS[:, None] - _THRESHOLDS) / 0.25) ** 2)
    kernel /= kernel.sum(1, keepdims=True)
    tie_breaker = -1e-4 * np.abs(_THRESHOLDS)
    micro_f1 = kernel @ (2 * true_positives.sum(1) / (predicted.sum(1) + positives.sum()).clip(1))
    shared = _THRESHOLDS[(micro_f1 + tie_breaker).argmax()]
    label_f1 = kernel @ (2 * true_positives / (predicted + positives).clip(1))
    per_label = _THRESHOLDS[(label_f1 + tie_breaker[:, None]).argmax(0)]
    return shared + (per_label - shared) * positives / (positives + 20)


def _fit_temperature(derivatives: Callable[[float], tuple[float, float]]) -> float:
    """Return the best temperature, given a function for the loss's first and second derivatives.

    This is Newton's method on the inverse temperature, in which the loss is convex, kept inside a bracket.
    """
    low, high, inverse_temperature = 1 / HIGHEST_TEMPERATURE, 1 / LOWEST_TEMPERATURE, 1.0
    for _ in range(25):
        gradient, curvature = derivatives(inverse_temperature)
        gradient += PRIOR_ROWS * (1 - 1 / inverse_temperature)
        curvature += PRIOR_ROWS / inverse_temperature**2
        if not np.isfinite(gradient + curvature):
            return 1.0
        low, high = (low, inverse_temperature) if gradient > 0 else (inverse_temperature, high)
        step = -gradient / curvature
        if abs(step) < 1e-3 * inverse_temperature:
            break
        stepped = inverse_temperature + step
        inverse_temperature = stepped if low < stepped < high else (low * high) ** 0.5
    return round(1 / inverse_temperature, 4)
