"""Count and target encoding for trees: the frequency and mean target of a category, or of a set of columns.

A group lists some columns of `category_codes`, padded with -1, and its key is a hash of their values.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from paceline.data.privacy import MIN_SHARED_ROWS
from paceline.rows.columns.features import Features, Tensors
from paceline.rows.models.base import Problem

PRIOR_ROWS = 5
"""Each mean is shrunk towards the global mean with the weight of this many rows."""
INNER_FOLDS = 10
COMMON_ROWS = 200
"""The mean of a value with this many rows leaks no single row's label."""
LARGE_CARDINALITY = 32
"""Only columns with more categories than this are crossed, as trees find smaller crosses themselves."""
MEAN_COLUMNS = 4
MAX_GROUP_COLUMNS = 5
RANK_LEVELS = 4096
"""Numbers whose ranks agree to this resolution count as the same value."""
MIN_HASHED_KEYS = 200
_GROUP_BITS, _MULTIPLIER = 16, np.uint64(0x9E3779B97F4A7C15)


def category_codes(features: Features) -> np.ndarray:
    """Return the categories and then the numbers as integer codes, of shape [columns, rows]."""
    levels = np.where(features.numbers[..., 2] > 0, 0, 1.5 + RANK_LEVELS * features.numbers[..., 0])
    return np.concatenate([features.categories.T, levels.T], dtype=np.int32, casting="unsafe")


def as_groups(column_sets: Sequence[Sequence[int]]) -> np.ndarray:
    """Return sets of columns as a padded array."""
    padded = [[*columns, *[-1] * (MAX_GROUP_COLUMNS - len(columns))] for columns in column_sets]
    return np.array(padded, np.int32).reshape(-1, MAX_GROUP_COLUMNS)


def hash_keys(codes: np.ndarray, groups: np.ndarray, first: int = 0) -> np.ndarray:
    """Return each row's key in each group, as [groups, rows]. Keys sort by group, counted from `first`."""
    groups = groups[:, (groups >= 0).any(0)]
    # A key is a polynomial in one large odd number, whose coefficients are the group's codes.
    powers = _MULTIPLIER ** (groups >= 0)[:, ::-1].cumsum(1, np.uint64)[:, ::-1] * (groups >= 0)
    keys = np.einsum("gc,gcr->gr", powers, codes[groups].astype(np.uint64))
    numbers = np.arange(first, first + len(groups), dtype=np.uint64)[:, None]
    return keys >> np.uint64(_GROUP_BITS) | numbers << np.uint64(64 - _GROUP_BITS)


def choose_crosses(codes: np.ndarray, sizes: Sequence[int], limit: int) -> list[tuple[int, int]]:
    """Choose the pairs of large categorical columns to encode. Labels are not used."""
    large = [
        i for i in np.argsort(np.negative(sizes), kind="stable")[:10].tolist() if sizes[i] > LARGE_CARDINALITY
    ]
    distinct, usefulness = {i: len(np.unique(codes[i])) for i in large}, {}
    for pair in itertools.combinations(large if limit else (), 2):
        counts = np.unique(hash_keys(codes, as_groups([pair])), return_counts=True)[1]
        # A pair is useful if its values recur, and only as far as it is finer than either of its columns.
        finer = 1 - max(distinct[i] for i in pair) / len(counts)
        usefulness[pair] = finer * counts[counts > 1].sum() / codes.shape[1]
    return [
        pair
        for pair in sorted(usefulness, key=lambda pair: -usefulness[pair])[:limit]
        if usefulness[pair] > 0.1
    ]


def fit_means(
    problem: Problem, rows: np.ndarray, codes: np.ndarray, groups: np.ndarray, counted: int
) -> tuple[Tensors, np.ndarray]:
    """Fit on `rows`, whose codes are given. Return the encoder's tensors, and those rows' encoded columns.

    The columns are computed out of fold, or the trees would trust a rare value's mean far too much. The first
    `counted` groups give a count too. The others can span much of a row, so they omit keys that only one has.
    """
    values, weights = problem.targets.distinct_values()[rows], problem.targets.weights[rows].mean(1)
    values = values[:, np.argsort(-values.sum(0), kind="stable")[:MEAN_COLUMNS]]
    values = values - np.average(values, 0, weights)
    inner_folds = problem.groups[rows] % INNER_FOLDS
    addends = np.c_[np.ones(len(rows)), weights, values * weights[:, None]]
    total_squares = float(weights @ np.square(values).sum(1))
    known, tables = [np.empty(0, np.uint64)], []
    encoded = np.empty((len(groups), addends.shape[1] - 1, len(rows)), np.float32)
    for i, group in enumerate(groups):
        keys, ids = np.unique(hash_keys(codes, group[None], i)[0], return_inverse=True)
        cells, min_rows = inner_folds * len(keys) + ids, 1 if i < counted else 2
        sums = np.stack([np.bincount(ids, column) for column in addends.T])
        signal = _signal_to_noise(sums, total_squares)
        prior = PRIOR_ROWS / signal
        known.append(keys[sums[0] >= min_rows])
        tables.append(np.c_[np.log1p(sums[0]), (sums[2:] / (sums[1] + prior)).T][sums[0] >= min_rows])
        is_common = (sums[0] >= max(MIN_SHARED_ROWS, COMMON_ROWS / signal))[ids]
        others = sums[:, ids]
        encoded[i, 0] = np.log(others[0] + is_common)
        for totals, column in zip(others, addends.T, strict=True):
            totals -= np.bincount(cells, column)[cells] * ~is_common
        encoded[i, 1:] = others[2:] / (others[1] + prior) * (others[0] >= min_rows)
    means = np.concatenate([*tables, np.zeros((1, encoded.shape[1]))]).astype(np.float32)
    tensors = {
        "groups": groups,
        "counted": np.array([counted]),
        "hashes": np.concatenate(known),
        "means": means,
    }
    return tensors, _flatten(encoded, counted)


def _signal_to_noise(sums: np.ndarray, total_squares: float) -> float:
    """Return the labels' variance between keys over that within them, or 1 if it is less or in doubt.

    Where a category all but fixes the label, shrinking and cross-fitting its mean would only add noise.
    """
    rows, keys = sums[0].sum(), sums.shape[1]
    between = (np.square(sums[2:]).sum(0) / sums[1].clip(1e-9)).sum()
    within = max(total_squares - between, 1e-3 * total_squares, 1e-30) * rows / max(1, rows - keys)
    return max(1.0, between / within) if rows >= MIN_SHARED_ROWS * keys else 1.0


def with_hash_table(tensors: Tensors) -> Tensors:
    """Add a hash table of the keys' positions, which spares `encode` a search. A shared slot holds -1."""
    size = 1 << (8 * len(tensors["hashes"]) + 1).bit_length()
    slots, table = _find_slots(tensors["hashes"], size), np.zeros(size, np.int32)
    table[slots] = np.arange(len(slots))
    table[slots[table[slots] != np.arange(len(slots))]] = -1
    return tensors | {"slots": table}


def _find_slots(keys: np.ndarray, size: int) -> np.ndarray:
    return (keys * _MULTIPLIER >> np.uint64(65 - size.bit_length())).view(np.int64)


def encode(tensors: Tensors, codes: np.ndarray) -> np.ndarray:
    """Return the rows' counts and means as [columns, rows]. Those of an unknown key are zero."""
    known, keys = tensors["hashes"], hash_keys(codes, tensors["groups"])
    if "slots" in tensors and keys.size > MIN_HASHED_KEYS:
        positions = tensors["slots"].take(_find_slots(keys, len(tensors["slots"])))
        shared = np.flatnonzero(positions < 0)
        positions.put(shared, known.searchsorted(keys.take(shared)))
    else:
        positions = known.searchsorted(keys)
    if len(known):
        positions[known.take(positions, mode="clip") != keys] = len(known)
    return _flatten(tensors["means"].take(positions, 0).transpose(0, 2, 1), tensors["counted"][0])


def _flatten(encoded: np.ndarray, counted: int) -> np.ndarray:
    """Turn [groups, a count and the means, rows] into columns, with only the first groups' counts."""
    parts = encoded[:counted], encoded[counted:, 1:]
    return np.concatenate([part.reshape(len(part) * part.shape[1], part.shape[2]) for part in parts])


def upgrade(tensors: Tensors) -> Tensors:
    """Convert an encoder of formats 1 and 2, whose keys held two category ids in their two halves."""
    count, numbers = len(tensors["groups"]), np.diff(tensors["starts"])
    pairs = np.array(np.divmod(tensors["keys"], 1 << 32))
    group_ids = np.arange(count, dtype=np.uint64).repeat(numbers) << np.uint64(64 - _GROUP_BITS)
    hashes = hash_keys(pairs, as_groups([(0, 1)]))[0] | group_ids
    order = hashes.argsort()
    means = tensors["means"][np.append(order, -1)]
    return {
        "groups": tensors["groups"],
        "counted": np.array([count]),
        "hashes": hashes[order],
        "means": means,
    }
