"""The `linear` member: a linear model on n-grams, categories and segments of each number's range."""

import functools
import importlib.util
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from paceline.config.blend import Linear
from paceline.config.search import Range
from paceline.rows.columns.features import Features, Sparse, Tensors
from paceline.rows.models.base import ArrayMember, FitContext, Problem

if TYPE_CHECKING:
    from scipy import sparse

    from paceline.rows.columns.summary import DataSummary

PIECES = 6
"""The number of segments in the piecewise-linear encoding of each number."""
ENOUGH_ROWS, ROWS_FOR_A_CATEGORY = 100_000, 20
FEW_SCORES = 3
"""Up to this many outputs are summed in NumPy, as importing SciPy takes longer than a small prediction."""
FEW_ROWS = 8
"""So are up to this many rows, as building a sparse matrix takes longer than their sums."""


class LinearMember(ArrayMember):
    name, Settings, description, reads_text = "linear", Linear, "a linear model", True

    def is_default(self, summary: "DataSummary") -> bool:
        return True

    def search_space(self, settings: Linear) -> dict[str, Range]:
        return {"penalty": Range(low=settings.penalty / 10, high=10.0 * settings.penalty, log=True)}

    def import_libraries(self) -> None:
        importlib.import_module("paceline.rows.models.linear_fitting")

    def fit(self, problem: Problem, settings: Linear, context: FitContext) -> Tensors:
        from paceline.rows.models import linear_fitting

        # A table's few coefficients are known well enough from a sample.
        if not problem.features.bags:
            enough = max(ENOUGH_ROWS, ROWS_FOR_A_CATEGORY * sum(problem.features.sizes))
            share = enough / len(problem.features)
            sampled = (
                problem.take(np.flatnonzero(problem.groups < share * problem.groups.max()))
                if share < 1
                else problem
            )
            problem = sampled if sampled.is_solvable else problem
        return linear_fitting.fit(design_matrix(problem.features), problem, settings, context)

    def predict(self, tensors: Tensors, features: Features, fits: Sequence[int]) -> np.ndarray:
        """Return the given fits' mean linear scores, exponentiated if the model has a log link."""
        is_many = tensors["weights"].shape[2] > FEW_SCORES and len(features) > FEW_ROWS
        product = _multiply_with_scipy if is_many and _has_scipy() else _multiply_with_numpy
        scores = product(tensors, features, fits) + tensors["biases"][list(fits)].mean(0)
        if "log_link" not in tensors:
            return scores
        largest, factor, floor = tensors["log_link"]
        return factor * np.exp(scores.clip(max=largest)) + floor

    def select_fits(self, tensors: Tensors, fits: Sequence[int]) -> tuple[Tensors, Sequence[int]]:
        """Average the given fits into one linear model, and return its tensors and its fit index."""
        weights, biases = (
            tensors[name][list(fits)].mean(0, np.float32, keepdims=True) for name in ("weights", "biases")
        )
        return tensors | {"weights": weights.astype(np.float16), "biases": biases}, [0]


MEMBER = LinearMember()


def design_matrix(features: Features) -> "sparse.csr_array":
    """Build the sparse design matrix, of shape [rows, columns]."""
    from scipy import sparse

    matrices = [
        sparse.csr_array(
            (
                block.values.astype(np.float32),
                block.columns.astype(np.int32),
                np.r_[0, np.cumsum(block.lengths)].astype(np.int32),
            ),
            (len(features), block.width),
        )
        for block in _sparse_blocks(features)
    ]
    return matrices[0] if len(matrices) == 1 else sparse.hstack(matrices, "csr")


def _sparse_blocks(features: Features) -> list[Sparse]:
    """Return the design matrix in blocks: one for the tabular columns, and one for each text.

    Each row has a norm of about 1 in each block.
    """
    rows, numbers = features.numbers.shape[:2]
    ranks, z_scores, missing = features.numbers.transpose(2, 0, 1)
    segment = np.minimum(ranks * PIECES, PIECES - 1).astype(np.int32)
    fraction, width = ranks * PIECES - segment, PIECES + 3
    # For each number: the two ends of its segment, its standard score, and whether it is missing.
    offsets = np.stack(
        [segment, segment + 1, np.full_like(segment, width - 2), np.full_like(segment, width - 1)], 2
    )
    encoded = np.stack([(1 - fraction) * (1 - missing), fraction * (1 - missing), z_scores, missing], 2)
    sizes = [*[width] * numbers, *features.sizes, *[1] * features.vectors.shape[1]]
    starts = np.cumsum([0, *sizes], dtype=np.int32)
    ids = [(offsets + starts[:numbers, None]).reshape(rows, 4 * numbers)]
    ids.append(np.c_[features.categories, np.zeros(features.vectors.shape, np.int32)] + starts[numbers:-1])
    values = np.c_[encoded.reshape(rows, 4 * numbers), np.ones(features.categories.shape), features.vectors]
    values = (values / np.sqrt(max(1, len(sizes)))).astype(np.float32)
    columns = Sparse(
        values.ravel(), np.concatenate(ids, 1).ravel(), np.full(rows, values.shape[1]), starts[-1]
    )
    return [block for block in (columns, *features.bags) if block.width]


@functools.cache
def _has_scipy() -> bool:
    """Return whether SciPy is installed, as it is not with the runtime distribution."""
    return importlib.util.find_spec("scipy") is not None


def _multiply_with_scipy(tensors: Tensors, features: Features, fits: Sequence[int]) -> np.ndarray:
    """Multiply the features by the given fits' mean weights, with a SciPy sparse matrix."""
    matrix = design_matrix(features)
    used, weights = _used_weights(tensors, matrix.indices, fits)
    return (type(matrix)((matrix.data, used, matrix.indptr), (len(features), len(weights))) @ weights).astype(
        float
    )


def _multiply_with_numpy(tensors: Tensors, features: Features, fits: Sequence[int]) -> np.ndarray:
    """Multiply the features by the given fits' mean weights, by output or else by row, without SciPy."""
    scores, start = np.zeros((len(features), tensors["weights"].shape[2])), 0
    for block in _sparse_blocks(features):
        used, weights = _used_weights(tensors, block.columns.astype(np.int64) + start, fits)
        if weights.shape[1] > FEW_SCORES:
            ends = np.cumsum(block.lengths).tolist()
            for row, first, stop in zip(scores, [0, *ends], ends, strict=False):
                row += block.values[first:stop] @ weights[used[first:stop]]
        else:
            rows = np.repeat(np.arange(len(features)), block.lengths)
            for output, column in zip(scores.T, weights.T, strict=True):
                output += np.bincount(rows, column[used] * block.values, len(features))
        start += block.width
    return scores


def _used_weights(
    tensors: Tensors, columns: np.ndarray, fits: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each entry's index among the columns in use, and those columns' mean weights."""
    if len(tensors["places"]) <= len(columns):  # then finding them would cost more than taking all
        distinct, used = np.arange(len(tensors["places"])), columns
    else:
        distinct, used = np.unique(columns, return_inverse=True)
    return used, tensors["weights"][np.ix_(np.array(fits), tensors["places"][distinct])].mean(0, np.float32)
