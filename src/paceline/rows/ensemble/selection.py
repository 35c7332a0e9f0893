"""Bagged ensemble selection (Caruana and others, 2006): one head's weights, from held-out logits."""

from dataclasses import dataclass

import numpy as np

from paceline import seeds
from paceline.metrics import calibration
from paceline.rows.columns.features import Targets

STEPS, DRAWS = 20, 200
MIN_WEIGHT = 0.05
"""A member with less weight than this is not worth running."""
MIN_SCALE, MAX_SCALE = 0.25, 4.0


@dataclass(frozen=True)
class HeadWeights:
    """The ensemble weights of one head."""

    weights: dict[str, float]
    """Each member's weight. The weights sum to 1."""
    factors: dict[str, float]
    """The multiplier of each member's logits: its weight divided by the temperature that calibrates it."""


def fit_weights(logits: dict[str, np.ndarray], targets: Targets) -> HeadWeights:
    """Fit the members' ensemble weights for one head, from their held-out logits.

    The best weights are noisy, so they are averaged over bootstrap samples. Those are simulated on a
    quadratic approximation of the loss, whose gradient is a sum over rows, and so is close to normal.
    """
    labelled = np.flatnonzero(targets.weights.any(1))
    targets = targets.take(labelled)
    candidates = {name: values[labelled] for name, values in logits.items() if np.isfinite(values).all()}
    candidates = candidates or {name: values[labelled] for name, values in logits.items()}
    # A member that is anticorrelated with the labels would be scaled to near zero, yet seem to have weight.
    candidates = {
        name: values for name, values in candidates.items() if len(labelled) and _correlates(values, targets)
    } or candidates
    if len(candidates) == 1 or not len(labelled):
        even = dict.fromkeys(candidates, 1 / len(candidates))
        return HeadWeights(even, even)
    scales = {name: 1 / _fit_temperature(values, targets) for name, values in candidates.items()}
    stacked = np.stack([values * scales[name] for name, values in candidates.items()]).astype(np.float32)
    factors = np.full(len(candidates), 1 / len(candidates))
    for _ in range(3):
        row_gradients, hessian = _loss_derivatives(stacked, factors, targets)
        descent = factors @ hessian - row_gradients.sum(1)
        factors = _select(descent[None], hessian, not targets.is_number)[0]
    covariance = np.cov(row_gradients, bias=True) * row_gradients.shape[1]
    draws = seeds.generator(0, "mix").multivariate_normal(descent, covariance, DRAWS, check_valid="ignore")
    samples = _select(draws, hessian, not targets.is_number)
    weights = (samples / samples.sum(1, keepdims=True)).mean(0)
    weights[weights < min(MIN_WEIGHT, weights.max())] = 0
    kept = {
        name: round(float(weight / weights.sum()), 4)
        for name, weight in zip(candidates, weights, strict=True)
        if weight
    }
    return HeadWeights(kept, {name: weight * scales[name] for name, weight in kept.items()})


def _select(descents: np.ndarray, hessian: np.ndarray, may_scale: bool) -> np.ndarray:
    """Add members greedily, with replacement, to minimise `w H w - 2 d w` for each row `d` of `descents`.

    Probabilities get a temperature afterwards, so with `may_scale` any multiple of the weights is as good.
    """
    counts, draws = np.zeros_like(descents), np.arange(len(descents))
    for step in range(1, STEPS + 1):
        pulls = counts @ hessian
        linear = ((counts * descents).sum(1, keepdims=True) + descents) / step
        quadratic = (
            (counts * pulls).sum(1, keepdims=True) + 2 * pulls + hessian.diagonal()
        ) / step**2 + 1e-12
        scales = (linear / quadratic).clip(MIN_SCALE, MAX_SCALE) if may_scale else np.ones_like(linear)
        chosen = (scales * (2 * linear - scales * quadratic)).argmax(1)
        counts[draws, chosen] += 1
    return counts * scales[draws, chosen, None] / STEPS


def _correlates(logits: np.ndarray, targets: Targets) -> bool:
    """Return whether the logits have a positive weighted covariance with the labels."""
    weights = targets.weights.mean(1)
    return bool(weights @ (logits * (targets.values - np.average(targets.values, 0, weights))).sum(1) > 0)


def _fit_temperature(logits: np.ndarray, targets: Targets) -> float:
    weights = targets.weights.mean(1)
    if targets.loss == "softmax":
        return calibration.fit_softmax_temperature(logits, targets.values.argmax(1), weights)
    return 1.0 if targets.is_number else calibration.fit_sigmoid_temperature(logits, targets.values, weights)


def _loss_derivatives(
    stacked: np.ndarray, factors: np.ndarray, targets: Targets
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's gradient of the loss, and the total Hessian, with respect to `factors`."""
    logits, truth = np.tensordot(factors.astype(np.float32), stacked, 1), targets.values
    if targets.loss == "softmax":
        second = np.exp(calibration.log_softmax(logits))
        stacked, first = stacked - (stacked * second).sum(2, keepdims=True), second - truth
    elif targets.loss == "sigmoid":
        probabilities = np.exp(calibration.log_sigmoid(logits))
        first, second = probabilities - truth, probabilities * (1 - probabilities)
    else:  # Each loss of a number is a weighted squared error, as in iteratively reweighted least squares.
        residuals, second = logits - truth, np.ones_like(logits)
        if targets.loss == "tweedie":
            second = (1 - logits / targets.zero).clip(1e-2) ** -targets.parameter
        elif targets.loss != "squares":
            slopes = np.abs((residuals > 0) - targets.parameter) if targets.loss == "quantile" else 1.0
            second = slopes / np.abs(residuals).clip(0.1 * np.abs(residuals).mean() + 1e-9)
        first = residuals * second
    hessian_root = (stacked * np.sqrt(targets.weights * second)).reshape(len(stacked), -1).astype(np.float64)
    return (stacked * (targets.weights * first)).sum(2, dtype=np.float64), hessian_root @ hessian_root.T
