"""Count and target encoding for trees: the frequency and mean target of each category or pair of them."""

import itertools

import numpy as np

from paceline.rows.columns.features import Features, Tensors
from paceline.rows.models.base import Problem

PRIOR_ROWS = 5
"""Each mean is shrunk towards the global mean with the weight of this many rows."""
MISSING_RANK = -1.0
INNER_FOLDS = 10
COMMON_ROWS = 200
"""The mean of a value with this many rows leaks no single row's label."""
LARGE_CARDINALITY = 32
"""Only columns with more categories than this are crossed, as trees find smaller crosses themselves."""
MEAN_COLUMNS = 4


def choose_groups(features: Features, crosses: int) -> Tensors:
    """Choose the categorical columns and pairs to encode, and list their keys. Labels are not used."""
    ids, sizes = features.categories, np.array(features.sizes)
    groups = [(i, i) for i in range(len(sizes))]
    keys = [np.unique(_pair_keys(ids, group)) for group in groups]
    large = [i for i in np.argsort(-sizes, kind="stable")[:10].tolist() if sizes[i] > LARGE_CARDINALITY]
    pairs = []
    for pair in itertools.combinations(large if crosses else (), 2):
        pair_keys, counts = np.unique(_pair_keys(ids, pair), return_counts=True)
        # A pair is useful if its values recur, and only as far as it is finer than either of its columns.
        finer = 1 - max(len(keys[i]) for i in pair) / len(pair_keys)
        pairs.append((finer * counts[counts > 1].sum() / len(ids), pair, pair_keys))
    for usefulness, pair, pair_keys in sorted(pairs, key=lambda entry: -entry[0])[:crosses]:
        if usefulness > 0.1:
            groups.append(pair)
            keys.append(pair_keys)
    return {
        "groups": np.array(groups, np.int32).reshape(-1, 2),
        "keys": np.concatenate([np.empty(0, np.int64), *keys]),
        "starts": np.cumsum([0, *map(len, keys)]),
    }


def find_key_indices(groups: Tensors, features: Features) -> np.ndarray:
    """Return each row's index among all keys, as [groups, rows]. An unknown key is one past the end."""
    indices = np.empty((len(groups["groups"]), len(features)), np.int32)
    for i, (start, stop) in enumerate(itertools.pairwise(groups["starts"].tolist())):
        known, keys = groups["keys"][start:stop], _pair_keys(features.categories, groups["groups"][i])
        positions = known.searchsorted(keys).clip(max=len(known) - 1)
        indices[i] = np.where(known[positions] == keys, start + positions, len(groups["keys"]))
    return indices


def fit_means(
    groups: Tensors, key_indices: np.ndarray, problem: Problem, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit on `rows`, and return a table of each key's count and means, and those rows' encoded columns.

    The columns are computed out of fold, or the trees would trust a rare value's mean far too much.
    """
    values, weights = _targets_to_encode(problem)[rows], problem.targets.weights[rows].mean(1)
    values = values - np.average(values, 0, weights)
    inner_folds, addends = problem.groups[rows] % INNER_FOLDS, np.c_[weights, values * weights[:, None]]
    table = np.zeros((len(groups["keys"]) + 1, addends.shape[1]), np.float16)
    encoded = np.empty((len(key_indices), addends.shape[1], len(rows)), np.float16)
    for i, (start, stop) in enumerate(itertools.pairwise(groups["starts"].tolist())):
        keys, size = key_indices[i, rows] - start, stop - start
        cells = inner_folds * size + keys
        by_fold = np.stack([np.bincount(cells, column, INNER_FOLDS * size) for column in addends.T], 1)
        sums, counts = by_fold.reshape(INNER_FOLDS, size, -1).sum(0), np.bincount(keys, minlength=size)
        table[start:stop] = np.c_[np.log1p(counts), sums[:, 1:] / (sums[:, :1] + PRIOR_ROWS)]
        is_common = counts[keys] >= COMMON_ROWS
        others = sums[keys] - by_fold[cells] * ~is_common[:, None]
        encoded[i, 0], encoded[i, 1:] = (
            np.log(counts[keys] + is_common),
            others[:, 1:].T / (others[:, 0] + PRIOR_ROWS),
        )
    return table, encoded


def encode_keys(table: np.ndarray, key_indices: np.ndarray) -> np.ndarray:
    """Look up each row's count and means in `table`, as [groups, columns, rows]."""
    return table[key_indices].transpose(0, 2, 1)


def _targets_to_encode(problem: Problem) -> np.ndarray:
    """Return the target columns to take means of. With many classes, these are the most frequent."""
    values = problem.targets.distinct_values()
    return values[:, np.argsort(-values.sum(0), kind="stable")[:MEAN_COLUMNS]]


def _pair_keys(ids: np.ndarray, group: tuple[int, int] | np.ndarray) -> np.ndarray:
    """Combine each row's category ids in the group's two columns into one integer."""
    return ids[:, group[0]].astype(np.int64) << 32 | ids[:, group[1]]


def plain_columns(features: Features) -> np.ndarray:
    """Return the numeric and vector inputs, which need no target encoding, as [columns, rows]."""
    ranks = np.where(features.numbers[..., 2] > 0, np.float32(MISSING_RANK), features.numbers[..., 0])
    return np.concatenate([ranks.T, features.vectors.T])


def all_columns(plain: np.ndarray, encoded: np.ndarray) -> np.ndarray:
    """Append the target-encoded columns, of shape [groups, columns, rows], to the plain ones."""
    return np.concatenate([plain, *encoded], dtype=np.float32)
