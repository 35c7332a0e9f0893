"""Fitting many linear models on one sparse matrix at once, by nonlinear conjugate gradients."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

LossDerivatives = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray | float]]
"""Maps scores and labels to the first and second derivatives of a loss."""

MAX_ITERATIONS = 200
TOLERANCE = 1e-2
"""The solver stops when an iteration moves the scores by less than this fraction of their std."""
MIN_DENSE_COLUMNS = 64


def squares(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the first and second derivatives of the squared error."""
    return scores - labels, 1.0


def squared_hinge(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and second derivatives of the squared hinge loss, for labels of -1 and 1."""
    in_margin = scores * labels < 1
    return (scores - labels) * in_margin, in_margin


def logistic(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and second derivatives of the logistic loss, for labels of -1 and 1.

    The logit is four times the score, so that this loss is about as steep as the others.
    """
    expected = np.tanh(2 * scores)
    return (expected - labels) / 2, 1 - expected**2


def losses(scores: np.ndarray, labels: np.ndarray, derivatives: LossDerivatives) -> np.ndarray:
    """Return each score's loss, for the loss function that `derivatives` belongs to."""
    return (
        np.logaddexp(0, -4 * scores * labels)
        if derivatives is logistic
        else derivatives(scores, labels)[0] ** 2
    )


def solve(
    matrix: sparse.csr_array,
    labels: np.ndarray,
    weights: np.ndarray,
    variances: np.ndarray,
    derivatives: LossDerivatives,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each model's coefficients and bias, minimising its weighted loss plus coefficient² / 2 variance.

    `labels` and `weights` are [rows, models], and `variances` is [columns or 1, models].
    """
    totals = weights.sum(0) + np.float32(1e-6)
    shares, column_norms = weights / totals, np.bincount(matrix.indices, matrix.data**2, matrix.shape[1])
    # Use only part of the Hessian's diagonal: all of it would slow the rare columns, which are the majority.
    preconditioner = variances / (1 + 0.05 * variances * column_norms.astype(np.float32)[:, None])
    coefficients = np.zeros_like(preconditioner)
    direction = np.zeros_like(preconditioner)
    biases = _column_dots(shares, labels) * (0.5 if derivatives is logistic else 1)
    scores, last_descent, last_norm = np.zeros_like(labels) + biases, direction.copy(), np.ones_like(totals)
    precisions, products = 1 / variances, _Products(matrix)
    for _ in range(MAX_ITERATIONS):
        first, second = derivatives(scores, labels)
        shift = (-_column_dots(weights, first) / ((weights * second).sum(0) + 1)).clip(-0.5, 0.5)
        biases, scores = biases + shift, scores + shift
        # Work as if the columns were centred, which removes the steepest direction from the problem.
        first = weights * derivatives(scores, labels)[0]
        penalty_gradient = coefficients * precisions
        gradient = products.by_column(first - shares * first.sum(0))
        gradient += penalty_gradient
        descent = gradient * preconditioner
        gradient_norm = _column_dots(gradient, descent)
        direction *= ((gradient_norm - _column_dots(gradient, last_descent)) / last_norm).clip(0)
        direction -= descent
        last_descent, last_norm = descent, gradient_norm + np.float32(1e-20)
        change = products.by_row(direction)
        centre = _column_dots(shares, change)
        change -= centre
        slope = _column_dots(penalty_gradient, direction)
        curvature = _column_dots(direction * precisions, direction)
        step = np.zeros_like(totals)
        for _ in range(1 if derivatives is squares else 2):
            first, second = derivatives(scores + step * change, labels)
            weighted = weights * change
            step -= (_column_dots(first, weighted) + slope + step * curvature) / (
                _column_dots(second * change, weighted) + curvature + np.float32(1e-20)
            )
        coefficients += step * direction
        biases, change = biases - step * centre, step * change
        scores += change
        if (change * change).sum() <= TOLERANCE**2 * np.square(scores - scores.mean(0)).sum():
            break
    return coefficients, biases


class _Products:
    """Products with a sparse matrix. Mostly full columns, such as embeddings, are faster kept dense."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        is_full = np.bincount(matrix.indices, minlength=matrix.shape[1]) > matrix.shape[0] / 2
        self._full, self._sparse, self._dense = np.flatnonzero(is_full), matrix, None
        if len(self._full) >= MIN_DENSE_COLUMNS:
            self._dense, self._sparse = matrix[:, self._full].toarray(), matrix.copy()
            self._sparse.data[is_full[matrix.indices]] = 0
            self._sparse.eliminate_zeros()

    def by_row(self, coefficients: np.ndarray) -> np.ndarray:
        """Return `matrix @ coefficients`."""
        sums = self._sparse @ coefficients
        return sums if self._dense is None else sums + self._dense @ coefficients[self._full]

    def by_column(self, gradients: np.ndarray) -> np.ndarray:
        """Return `matrix.T @ gradients`."""
        sums = self._sparse.T @ gradients
        if self._dense is not None:
            sums[self._full] = self._dense.T @ gradients
        return sums


def _column_dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the dot product of each column of `a` with the same column of `b`."""
    return np.einsum("ij,ij->j", a, b)
