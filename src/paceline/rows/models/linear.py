"""The `linear` member, once it is fitted: the matrix that it reads, and its scores."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from paceline.rows.columns.features import Features, Sparse, Tensors

if TYPE_CHECKING:
    from scipy import sparse

PIECES = 6
"""Of each number's range. Within one, the score is a straight line."""
FEW_SCORES = 3
"""So many are added up in NumPy, since SciPy takes longer to import than a small run takes to predict."""


def design(features: Features) -> "sparse.csr_array":
    from scipy import sparse

    matrices = [
        sparse.csr_array(
            (
                part.values.astype(np.float32),
                part.columns.astype(np.int32),
                np.r_[0, np.cumsum(part.lengths)].astype(np.int32),
            ),
            (len(features), part.width),
        )
        for part in _parts(features)
    ]
    return matrices[0] if len(matrices) == 1 else sparse.hstack(matrices, "csr")


def _parts(features: Features) -> list[Sparse]:
    """A row has a length of about 1 for its columns together, as it has for the words of each text."""
    rows, numbers = features.numbers.shape[:2]
    ranks, scores, missing = features.numbers.transpose(2, 0, 1)
    piece = np.minimum(ranks * PIECES, PIECES - 1).astype(np.int32)
    along, width = ranks * PIECES - piece, PIECES + 3
    # For each number: the two ends of its piece, its standard score, and whether it is missing.
    places = np.stack([piece, piece + 1, np.full_like(piece, width - 2), np.full_like(piece, width - 1)], 2)
    heights = np.stack([(1 - along) * (1 - missing), along * (1 - missing), scores, missing], 2)
    sizes = [*[width] * numbers, *features.sizes, *[1] * features.vectors.shape[1]]
    starts = np.cumsum([0, *sizes], dtype=np.int32)
    ids = [(places + starts[:numbers, None]).reshape(rows, 4 * numbers)]
    ids.append(np.c_[features.categories, np.zeros(features.vectors.shape, np.int32)] + starts[numbers:-1])
    values = np.c_[heights.reshape(rows, 4 * numbers), np.ones(features.categories.shape), features.vectors]
    values = (values / np.sqrt(max(1, len(sizes)))).astype(np.float32)
    columns = Sparse(
        values.ravel(), np.concatenate(ids, 1).ravel(), np.full(rows, values.shape[1]), starts[-1]
    )
    return [part for part in (columns, *features.bags) if part.width]


def predict(tensors: Tensors, features: Features, fits: Sequence[int]) -> np.ndarray:
    """The mean score of some fits."""
    product = _by_score if tensors["weights"].shape[2] <= FEW_SCORES else _by_matrix
    scores = product(tensors, features, fits) + tensors["biases"][list(fits)].mean(0)
    if "log_link" not in tensors:
        return scores
    largest, factor, floor = tensors["log_link"]
    return factor * np.exp(scores.clip(max=largest)) + floor


def delivered(tensors: Tensors, fits: Sequence[int]) -> tuple[Tensors, Sequence[int]]:
    """The mean of linear models is one linear model."""
    weights, biases = (
        tensors[name][list(fits)].mean(0, np.float32, keepdims=True) for name in ("weights", "biases")
    )
    return tensors | {"weights": weights.astype(np.float16), "biases": biases}, [0]


def _by_matrix(tensors: Tensors, features: Features, fits: Sequence[int]) -> np.ndarray:
    matrix = design(features)
    used, weights = _used_weights(tensors, matrix.indices, fits)
    return (type(matrix)((matrix.data, used, matrix.indptr), (len(features), len(weights))) @ weights).astype(
        float
    )


def _by_score(tensors: Tensors, features: Features, fits: Sequence[int]) -> np.ndarray:
    scores, start = np.zeros((len(features), tensors["weights"].shape[2])), 0
    for part in _parts(features):
        used, weights = _used_weights(tensors, part.columns.astype(np.int64) + start, fits)
        rows = np.repeat(np.arange(len(features)), part.lengths)
        for own, column in zip(scores.T, weights.T, strict=True):
            own += np.bincount(rows, column[used] * part.values, len(features))
        start += part.width
    return scores


def _used_weights(
    tensors: Tensors, columns: np.ndarray, fits: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's place among the columns that are in use, and those columns' mean weights."""
    if len(tensors["places"]) <= len(columns):  # then finding them would cost more than taking all
        distinct, used = np.arange(len(tensors["places"])), columns
    else:
        distinct, used = np.unique(columns, return_inverse=True)
    return used, tensors["weights"][np.ix_(np.array(fits), tensors["places"][distinct])].mean(0, np.float32)
