"""Fitting the `linear` member: its loss, its penalty, and the scale of its labels."""

import itertools

import numpy as np
from scipy import sparse

from paceline.config.blend import Linear
from paceline.rows.columns.features import Tensors
from paceline.rows.models import conjugate_gradient
from paceline.rows.models.base import FitContext, Problem

MAX_WEIGHTS = 40_000_000
"""Beyond this many weights, over all fits and outputs, the rarest columns are dropped."""
BLOCK_WEIGHTS = 2_000_000
"""The number of weights that are solved for at once."""
PENALTY_DIVISORS = (0.4, 2.0, 10.0)
"""Tables differ too much for one penalty, so it is divided by each of these and the best is kept."""
MAX_OUTPUTS_TO_SEARCH = 4
"""With more outputs than this, only the middle penalty is tried."""
MARGIN_TO_LOGIT = 4.0
"""The factor that turns a margin into an approximate logit."""
PRIOR_ROWS = 6.0
INFORMED_SHARE = 0.4
HALF_TRUSTED_ROWS = 50
"""The class size at which word evidence is half trusted, as small classes have spurious correlations."""


def fit(design: sparse.csr_array, problem: Problem, settings: Linear, context: FitContext) -> Tensors:
    """Fit a linear model for each fold, output and penalty, and keep the penalty that validates best."""
    targets, fits = problem.targets, problem.folds.fits
    labels, width = targets.distinct_values(), targets.distinct_values().shape[1]
    matrix, column_map = _keep_frequent_columns(design, MAX_WEIGHTS // (fits * width))
    has_words, link = bool(problem.features.bags), _LogLink(problem) if targets.has_log_link else None
    derivatives: conjugate_gradient.LossDerivatives
    if targets.is_number:
        derivatives, labels = conjugate_gradient.squares, link.labels if link else labels
    else:  # among many rare words, a hinge does better than a logistic loss
        derivatives = conjugate_gradient.squared_hinge if has_words else conjugate_gradient.logistic
        labels = 2 * labels - 1
    classifies_text = has_words and not targets.is_number
    divisors = (
        (0.8,)
        if classifies_text
        else PENALTY_DIVISORS
        if width <= MAX_OUTPUTS_TO_SEARCH
        else PENALTY_DIVISORS[1:2]
    )
    weights = np.broadcast_to(targets.weights, labels.shape)
    train_mask = problem.folds.train_mask[:, problem.fold_ids].T
    valid_mask = problem.folds.valid_mask[:, problem.fold_ids].T

    models = np.indices((len(divisors), fits, width)).reshape(3, -1)
    blocks = np.array_split(
        models, min(models.shape[1], 1 + models.shape[1] * max(matrix.shape) // BLOCK_WEIGHTS), 1
    )

    finished = itertools.count(1)

    def solve_block(block: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        block_labels, block_weights = labels[:, block[2]], weights[:, block[2]]
        train_weights = block_weights * train_mask[:, block[1]]
        variances = np.array(divisors, np.float32)[None, block[0]] / np.float32(settings.penalty)
        if classifies_text:
            variances = variances * _naive_bayes_variances(matrix, block_labels > 0, train_weights > 0)
        coefficients, biases = conjugate_gradient.solve(
            matrix, block_labels, train_weights, variances, derivatives
        )
        valid_weights = block_weights * valid_mask[:, block[1]]
        losses = (
            conjugate_gradient.losses(matrix @ coefficients + biases, block_labels, derivatives)
            * valid_weights
        )
        context.tell(f"{next(finished) / len(blocks):.0%} solved")
        return coefficients.astype(np.float16), biases, losses.sum(0)

    coefficients, biases, losses = (
        np.concatenate(part, -1).reshape(-1, len(divisors), fits, width)
        for part in zip(*context.each(solve_block, blocks), strict=True)
    )
    best, scale = losses.sum((0, 2, 3)).argmin(), 1.0 if targets.is_number else MARGIN_TO_LOGIT
    # A last row of zeros stands for the columns that were left out.
    chosen = np.pad(coefficients[:, best].transpose(1, 0, 2) * np.float16(scale), ((0, 0), (0, 1), (0, 0)))
    tensors = {"weights": chosen, "biases": biases[0, best] * scale, "places": column_map}
    if link:
        tensors["log_link"] = link.fitted(
            matrix @ chosen[:, :-1, 0].T.astype(np.float32) + biases[0, best].T, valid_mask
        )
    elif targets.loss == "quantile":  # least squares gives the mean, which each fit's residuals then shift
        for fit in range(fits):
            rows = problem.train_indices(fit)
            residuals = labels[rows, 0] - matrix[rows] @ chosen[fit, :-1, 0].astype(np.float32)
            tensors["biases"][fit] = np.quantile(
                residuals, targets.parameter, method="inverted_cdf", weights=weights[rows, 0]
            )
    return tensors


def _keep_frequent_columns(matrix: sparse.csr_array, limit: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Keep the `limit` most frequent columns. Return the matrix and each old column's new index."""
    if matrix.shape[1] <= limit:
        return matrix, np.arange(matrix.shape[1], dtype=np.int32)
    kept = np.sort(np.argsort(-np.bincount(matrix.indices, minlength=matrix.shape[1]), kind="stable")[:limit])
    column_map = np.full(matrix.shape[1], limit, np.int32)
    column_map[kept] = np.arange(limit)
    return matrix[:, kept], column_map


def _naive_bayes_variances(
    matrix: sparse.csr_array, is_positive: np.ndarray, train_mask: np.ndarray
) -> np.ndarray:
    """Return larger prior variances for columns that predict the label, as in Wang and Manning's NBSVM."""
    occurs = sparse.csr_array(
        ((matrix.data != 0).astype(np.float32), matrix.indices, matrix.indptr), matrix.shape
    )
    positives, negatives = (
        occurs.T @ (train_mask & in_class).astype(np.float32) for in_class in (is_positive, ~is_positive)
    )
    share = (positives.sum(0) + 1) / (positives.sum(0) + negatives.sum(0) + 2)
    evidence = np.square(np.log((positives / share + PRIOR_ROWS) / (negatives / (1 - share) + PRIOR_ROWS)))
    mean_evidence = (evidence * (positives + negatives)).sum(0) / ((positives + negatives).sum(0) + 1)
    examples = (train_mask & is_positive).sum(0, np.float32)
    trust = INFORMED_SHARE * examples / (examples + HALF_TRUSTED_ROWS)
    return trust * evidence / (mean_evidence + np.float32(1e-6)) + (1 - trust)


class _LogLink:
    """A log transform of the labels, for amounts on which effects multiply."""

    def __init__(self, problem: Problem) -> None:
        targets = problem.targets
        self._weights, amounts = targets.weights, (targets.values - targets.zero).clip(0)
        # Zero has no logarithm, and tiny amounts would count for far too much.
        padding = 0.2 * float(np.average(amounts, weights=self._weights))
        self._padded, self._floor = amounts + padding, targets.zero - padding
        self.labels = np.log(self._padded).astype(np.float32)

    def fitted(self, scores: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
        """Return what undoes the log link: a cap on the log, a factor that corrects the mean, an offset."""
        # The maximum is rounded, or it would reveal the largest label.
        largest, weights = float(np.ceil(10 * self.labels.max()) / 10), self._weights * valid_mask
        expected = (weights * np.exp(scores.clip(max=largest))).sum()
        return np.array(
            [largest, (weights * self._padded).sum() / expected if expected else 1.0, self._floor]
        )
