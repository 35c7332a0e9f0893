"""Many linear models on one sparse matrix at once, by conjugate gradients."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

Slopes = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray | float]]
"""From scores and labels to the loss's first and second derivative."""

MAX_ITERATIONS = 200
TOLERANCE = 1e-2
"""It has converged when an iteration moves the scores by this share of their spread."""
FEWEST_FULL_COLUMNS = 64


def squares(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, float]:
    return scores - labels, 1.0


def squared_hinge(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For labels of -1 and 1, as is the next."""
    within = scores * labels < 1
    return (scores - labels) * within, within


def logistic(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of four times the score, so that it is about as steep as the others."""
    expected = np.tanh(2 * scores)
    return (expected - labels) / 2, 1 - expected**2


def losses(scores: np.ndarray, labels: np.ndarray, slopes: Slopes) -> np.ndarray:
    return np.logaddexp(0, -4 * scores * labels) if slopes is logistic else slopes(scores, labels)[0] ** 2


def solve(
    matrix: sparse.csr_array, labels: np.ndarray, weights: np.ndarray, variances: np.ndarray, slopes: Slopes
) -> tuple[np.ndarray, np.ndarray]:
    """Each model's coefficients and bias, with the least weighted loss plus coefficient² / 2 variance.

    `labels` and `weights` are [rows, models], and `variances` is [columns or 1, models].
    """
    totals = weights.sum(0) + np.float32(1e-6)
    shares, sizes = weights / totals, np.bincount(matrix.indices, matrix.data**2, matrix.shape[1])
    # Half-way to the Hessian's diagonal: all of it would slow the rare columns, which most are.
    damping = variances / (1 + 0.05 * variances * sizes.astype(np.float32)[:, None])
    coefficients = np.zeros_like(damping)
    direction, biases = np.zeros_like(damping), _dots(shares, labels) * (0.5 if slopes is logistic else 1)
    scores, last, last_size = np.zeros_like(labels) + biases, direction.copy(), np.ones_like(totals)
    precisions, products = 1 / variances, _Products(matrix)
    for _ in range(MAX_ITERATIONS):
        first, second = slopes(scores, labels)
        shift = (-_dots(weights, first) / ((weights * second).sum(0) + 1)).clip(-0.5, 0.5)
        biases, scores = biases + shift, scores + shift
        # All is done as if the columns were centred, which takes the steepest direction out of the problem.
        first = weights * slopes(scores, labels)[0]
        pull = coefficients * precisions
        gradient = products.by_column(first - shares * first.sum(0))
        gradient += pull
        descent = gradient * damping
        size = _dots(gradient, descent)
        direction *= ((size - _dots(gradient, last)) / last_size).clip(0)
        direction -= descent
        last, last_size = descent, size + np.float32(1e-20)
        change = products.by_row(direction)
        centre = _dots(shares, change)
        change -= centre
        slope, curvature = _dots(pull, direction), _dots(direction * precisions, direction)
        step = np.zeros_like(totals)
        for _ in range(1 if slopes is squares else 2):
            first, second = slopes(scores + step * change, labels)
            weighted = weights * change
            step -= (_dots(first, weighted) + slope + step * curvature) / (
                _dots(second * change, weighted) + curvature + np.float32(1e-20)
            )
        coefficients += step * direction
        biases, change = biases - step * centre, step * change
        scores += change
        if (change * change).sum() <= TOLERANCE**2 * np.square(scores - scores.mean(0)).sum():
            break
    return coefficients, biases


class _Products:
    """With a sparse matrix. Full columns, such as an encoder's features, are far quicker as a dense one."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        is_full = np.bincount(matrix.indices, minlength=matrix.shape[1]) > matrix.shape[0] / 2
        self._full, self._sparse, self._dense = np.flatnonzero(is_full), matrix, None
        if len(self._full) >= FEWEST_FULL_COLUMNS:
            self._dense, self._sparse = matrix[:, self._full].toarray(), matrix.copy()
            self._sparse.data[is_full[matrix.indices]] = 0
            self._sparse.eliminate_zeros()

    def by_row(self, coefficients: np.ndarray) -> np.ndarray:
        sums = self._sparse @ coefficients
        return sums if self._dense is None else sums + self._dense @ coefficients[self._full]

    def by_column(self, slopes: np.ndarray) -> np.ndarray:
        sums = self._sparse.T @ slopes
        if self._dense is not None:
            sums[self._full] = self._dense.T @ slopes
        return sums


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", a, b)
