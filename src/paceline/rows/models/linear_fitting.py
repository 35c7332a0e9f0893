"""Fitting the `linear` member: its loss, its penalty, and the scale of its labels."""

import itertools

import numpy as np
from scipy import sparse

from paceline.config.blend import Linear
from paceline.rows.columns.features import Tensors
from paceline.rows.models import conjugate_gradient
from paceline.rows.models.base import Problem, Workshop
from paceline.rows.models.linear import design

MAX_WEIGHTS = 40_000_000
"""Beyond so many, over all fits and scores, the rarest columns are left out."""
BLOCK_WEIGHTS = 2_000_000
"""So many are solved for at once."""
LOOSENESS = (0.4, 2.0, 10.0)
"""Tables differ too much for one penalty, so each of these divides it in turn."""
TRIED_UP_TO = 4
"""With more scores than this for each row, only the middle one is tried."""
CLASS_STEEPNESS = 4.0
"""Turns a margin into about a log-odds."""
PRIOR_ROWS = 6.0
INFORMED_SHARE = 0.4
HALF_TRUSTED_ROWS = 50
"""Among the few rows of a small class, many words go with it by chance."""


def fit(problem: Problem, settings: Linear, workshop: Workshop) -> Tensors:
    targets, fits = problem.targets, problem.folding.fits
    labels, width = targets.distinct_values(), targets.distinct_values().shape[1]
    matrix, places = _commonest(design(problem.features), MAX_WEIGHTS // (fits * width))
    has_words, link = bool(problem.features.bags), _LogLink(problem) if targets.is_skewed_amount else None
    slopes: conjugate_gradient.Slopes
    if targets.is_number:
        slopes, labels = conjugate_gradient.squares, link.labels if link else labels
    else:  # among many rare words, a hinge does better than a logistic loss
        slopes, labels = (
            conjugate_gradient.squared_hinge if has_words else conjugate_gradient.logistic,
            2 * labels - 1,
        )
    by_words = has_words and not targets.is_number
    tried = (0.8,) if by_words else LOOSENESS if width <= TRIED_UP_TO else LOOSENESS[1:2]
    weights = np.broadcast_to(targets.weights, labels.shape)
    learns, judges = problem.folding.learns[:, problem.parts].T, problem.folding.judges[:, problem.parts].T

    models = np.indices((len(tried), fits, width)).reshape(3, -1)
    blocks = np.array_split(
        models, min(models.shape[1], 1 + models.shape[1] * max(matrix.shape) // BLOCK_WEIGHTS), 1
    )

    finished = itertools.count(1)

    def solved(block: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        own, own_weights = labels[:, block[2]], weights[:, block[2]]
        learnt = own_weights * learns[:, block[1]]
        variances = np.array(tried, np.float32)[None, block[0]] / np.float32(settings.penalty)
        if by_words:
            variances = variances * _informed(matrix, own > 0, learnt > 0)
        coefficients, biases = conjugate_gradient.solve(matrix, own, learnt, variances, slopes)
        held_weights = own_weights * judges[:, block[1]]
        losses = conjugate_gradient.losses(matrix @ coefficients + biases, own, slopes) * held_weights
        workshop.tell(f"{next(finished) / len(blocks):.0%} solved")
        return coefficients.astype(np.float16), biases, losses.sum(0)

    coefficients, biases, losses = (
        np.concatenate(part, -1).reshape(-1, len(tried), fits, width)
        for part in zip(*workshop.each(solved, blocks), strict=True)
    )
    best, scale = losses.sum((0, 2, 3)).argmin(), 1.0 if targets.is_number else CLASS_STEEPNESS
    # A last row of zeros stands for the columns that were left out.
    chosen = np.pad(coefficients[:, best].transpose(1, 0, 2) * np.float16(scale), ((0, 0), (0, 1), (0, 0)))
    tensors = {"weights": chosen, "biases": biases[0, best] * scale, "places": places}
    if link:
        tensors["log_link"] = link.fitted(
            matrix @ chosen[:, :-1, 0].T.astype(np.float32) + biases[0, best].T, judges
        )
    return tensors


def _commonest(matrix: sparse.csr_array, most: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Only some columns, and where each of the old ones is now."""
    if matrix.shape[1] <= most:
        return matrix, np.arange(matrix.shape[1], dtype=np.int32)
    kept = np.sort(np.argsort(-np.bincount(matrix.indices, minlength=matrix.shape[1]), kind="stable")[:most])
    places = np.full(matrix.shape[1], most, np.int32)
    places[kept] = np.arange(most)
    return matrix[:, kept], places


def _informed(matrix: sparse.csr_array, present: np.ndarray, learnt: np.ndarray) -> np.ndarray:
    """More room for a column that goes with the label by itself, as in Wang and Manning's NBSVM."""
    occurs = sparse.csr_array(
        ((matrix.data != 0).astype(np.float32), matrix.indices, matrix.indptr), matrix.shape
    )
    for_, against = (occurs.T @ (learnt & own).astype(np.float32) for own in (present, ~present))
    share = (for_.sum(0) + 1) / (for_.sum(0) + against.sum(0) + 2)
    evidence = np.square(np.log((for_ / share + PRIOR_ROWS) / (against / (1 - share) + PRIOR_ROWS)))
    usual = (evidence * (for_ + against)).sum(0) / ((for_ + against).sum(0) + 1)
    examples = (learnt & present).sum(0, np.float32)
    trust = INFORMED_SHARE * examples / (examples + HALF_TRUSTED_ROWS)
    return trust * evidence / (usual + np.float32(1e-6)) + (1 - trust)


class _LogLink:
    """Amounts multiply, so their logarithms are fitted."""

    def __init__(self, problem: Problem) -> None:
        targets = problem.targets
        self._weights, amounts = targets.weights, (targets.values - targets.zero).clip(0)
        # Zero has no logarithm, and tiny amounts would count for far too much.
        padding = 0.2 * float(np.average(amounts, weights=self._weights))
        self._padded, self._floor = amounts + padding, targets.zero - padding
        self.labels = np.log(self._padded).astype(np.float32)

    def fitted(self, scores: np.ndarray, judges: np.ndarray) -> np.ndarray:
        """The largest logarithm, the factor that makes the mean come out right, and the score of nothing."""
        # It is rounded, or it would give the largest label away.
        largest, weights = float(np.ceil(10 * self.labels.max()) / 10), self._weights * judges
        expected = (weights * np.exp(scores.clip(max=largest))).sum()
        return np.array(
            [largest, (weights * self._padded).sum() / expected if expected else 1.0, self._floor]
        )
