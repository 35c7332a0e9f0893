"""The `ridge` member: ridge regression, solved exactly for every penalty, for small and for wide tables.

An iterative solver stalls on columns that are nearly collinear, as those of a spectrum are.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from paceline.config.blend import Ridge
from paceline.rows.columns.features import Features, Targets, Tensors
from paceline.rows.models.base import ArrayMember, FitContext, Problem

if TYPE_CHECKING:
    from paceline.rows.columns.summary import DataSummary

PENALTIES = np.logspace(-6, 5, 34)
MAX_IDS = 32
"""Only so many of a column's ids, which start with the commonest, get a coefficient."""
MAX_ROWS, MAX_WORK = 5_000, 2e9
"""It is a default up to these limits on the rows, and on rows x columns x the lesser of the two."""
MARGIN_TO_LOGIT = 5.0


class RidgeMember(ArrayMember):
    name, description, Settings = "ridge", "ridge regression", Ridge

    def is_default(self, summary: "DataSummary") -> bool:
        rows, columns = summary.rows, len(summary.tabular)
        return summary.is_table and rows <= MAX_ROWS and rows * columns * min(rows, columns) <= MAX_WORK

    def supports(self, targets: Targets) -> bool:
        return targets.loss != "quantile" and targets.weights.shape[1] == 1

    def fit(self, problem: Problem, settings: Ridge, context: FitContext) -> Tensors:
        """Fit each fold for each penalty, and keep the penalty with the least squared error out of fold."""
        matrix, targets = design_matrix(problem.features), problem.targets
        labels, weights = targets.distinct_values().astype(float), targets.weights[:, 0].astype(float)
        penalties = np.array([settings.penalty]) if settings.penalty else PENALTIES

        def solve(fit: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            rows, held = problem.train_indices(fit), problem.valid_indices(fit)
            centre, mean = (np.average(part[rows], 0, weights[rows]) for part in (matrix, labels))
            roots = np.sqrt(weights[rows, None])
            x, y = (matrix[rows] - centre) * roots, (labels[rows] - mean) * roots
            is_wide = x.shape[1] > len(x)
            values, vectors = np.linalg.eigh(x @ x.T if is_wide else x.T @ x)
            projected, basis = (vectors.T @ y, x.T @ vectors) if is_wide else (vectors.T @ (x.T @ y), vectors)
            coefficients = basis @ (projected / (values.clip(0)[:, None] + penalties[:, None, None]))
            biases = mean - centre @ coefficients
            errors = matrix[held] @ coefficients + biases[:, None] - labels[held]
            return coefficients, biases, np.square(errors).sum(2) @ weights[held]

        coefficients, biases, losses = map(
            np.array, zip(*context.each(solve, range(problem.folds.fits)), strict=True)
        )
        best = losses.sum(0).argmin()
        coefficients, biases = coefficients[:, best], biases[:, best]
        if not targets.is_number:  # A line touches the logistic curve at each class's share of the rows.
            shares = np.average(labels, 0, weights).clip(1e-3, 1 - 1e-3)
            is_softmax = targets.loss == "softmax" and labels.shape[1] > 1
            slopes = MARGIN_TO_LOGIT if is_softmax else 1 / (shares * (1 - shares))
            priors = np.log(shares if is_softmax else shares / (1 - shares))
            coefficients, biases = coefficients * slopes, (biases - shares) * slopes + priors
        return {"weights": coefficients, "biases": biases}

    def predict(self, tensors: Tensors, features: Features, fits: Sequence[int]) -> np.ndarray:
        weights, biases = (tensors[name][list(fits)].mean(0) for name in ("weights", "biases"))
        return design_matrix(features) @ weights + biases

    def select_fits(self, tensors: Tensors, fits: Sequence[int]) -> tuple[Tensors, Sequence[int]]:
        """Average the given fits into one model, and return its tensors and its fit index."""
        return {name: array[list(fits)].mean(0, keepdims=True) for name, array in tensors.items()}, [0]


MEMBER = RidgeMember()


def design_matrix(features: Features) -> np.ndarray:
    """Return the z-scores, the missing flags, the vectors and the one-hot categories, as [rows, columns]."""
    sizes = np.minimum(features.sizes, MAX_IDS).astype(int)
    one_hot = np.zeros((len(features), sizes.sum()))
    ids = np.where(features.categories < MAX_IDS, features.categories, 0)
    np.put_along_axis(one_hot, ids + sizes.cumsum() - sizes, 1.0, 1)
    return np.hstack([features.numbers[..., 1], features.numbers[..., 2], features.vectors, one_hot])
