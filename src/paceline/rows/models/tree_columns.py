"""The columns that trees split on, and prediction from the trees of several fits."""

from collections.abc import Callable, Sequence

import numpy as np

from paceline.rows.columns.features import Features, Tensors
from paceline.rows.models import generated_features, target_encoding
from paceline.rows.models.base import Problem
from paceline.rows.models.tree_arrays import Forest

MISSING_RANK = -1.0
MAX_IDENTITIES = 250
"""Trees can single out each category of a column that has no more than this many."""
MIN_ENCODED_SIZE = 15
"""A column with this many ids is target encoded too, since singling each out would take many splits."""


def plain_columns(features: Features, identities: np.ndarray) -> list[np.ndarray]:
    """Return the blocks of columns that need no labels: some categories' ids, the ranks and the vectors."""
    ranks = np.where(features.numbers[..., 2] > 0, np.float32(MISSING_RANK), features.numbers[..., 0])
    return [features.categories[:, identities].T, ranks.T, features.vectors.T]


def identity_columns(features: Features) -> np.ndarray:
    """Return the categorical columns whose ids the trees see."""
    return np.flatnonzero(np.array(features.sizes) <= MAX_IDENTITIES)


def encoded_groups(
    features: Features, crosses: int, min_size: int = MIN_ENCODED_SIZE
) -> list[tuple[int, ...]]:
    """Return the categorical columns, and the pairs of them, that get a count and a target mean."""
    singles = [(i,) for i, size in enumerate(features.sizes) if size >= min_size]
    return [*singles, *target_encoding.choose_crosses(features.categories.T, features.sizes, crosses)]


def fit_columns(
    problem: Problem,
    fit: int,
    groups: list[tuple[int, ...]],
    column_sets: Sequence[tuple[int, ...]] = (),
    generated: Tensors | None = None,
) -> tuple[Tensors, np.ndarray]:
    """Fit the columns of one fit. Return their tensors, and its training rows' columns as [columns, rows]."""
    rows = problem.train_indices(fit)
    features = problem.features.take(rows)
    codes = target_encoding.category_codes(features) if column_sets else features.categories.T
    all_groups = target_encoding.as_groups([*groups, *column_sets])
    tensors, encoded = target_encoding.fit_means(problem, rows, codes, all_groups, len(groups))
    tensors |= {"identities": identity_columns(features)} | (generated or {})
    return tensors, _join(_blocks(tensors, features, encoded))


def build_columns(fits: Sequence[Tensors], features: Features) -> np.ndarray:
    """Return the columns of each fit, one fit's after another's, as [columns, rows]."""
    codes = target_encoding.category_codes(features)
    return _join(
        [block for fit in fits for block in _blocks(fit, features, target_encoding.encode(fit, codes))]
    )


def _blocks(tensors: Tensors, features: Features, encoded: np.ndarray) -> list[np.ndarray]:
    return [
        *plain_columns(features, tensors["identities"]),
        encoded,
        *generated_features.generate(tensors, features),
    ]


def _join(blocks: list[np.ndarray]) -> np.ndarray:
    columns = np.empty((sum(map(len, blocks)), blocks[0].shape[1]), np.float32)
    return np.concatenate(blocks, out=columns, casting="unsafe")


def to_tensors(fits: Sequence[Tensors]) -> Tensors:
    """Return the tensors of all the fits, each under its fit's number."""
    return {f"{i}/{name}": array for i, tensors in enumerate(fits) for name, array in tensors.items()}


def compile_fits(tensors: Tensors, fits: Sequence[int]) -> Callable[[Features], np.ndarray]:
    """Return a function that gives each of these fits' sums of leaves, as [rows, fits, outputs]."""
    by_fit = [
        {name.partition("/")[2]: array for name, array in tensors.items() if name.startswith(f"{fit}/")}
        for fit in fits
    ]
    if "keys" in tensors:  # formats 1 and 2
        by_fit = [
            fit | target_encoding.upgrade(fit | tensors) | {"identities": np.empty(0, int)} for fit in by_fit
        ]
    by_fit = list(map(target_encoding.with_hash_table, by_fit))
    forest = Forest.joined([Forest.from_tensors(fit) for fit in by_fit])
    return lambda features: forest(build_columns(by_fit, features)).reshape(
        len(features), len(fits), len(forest.leaves) // len(fits)
    )
