"""Categories as numbers for trees: how often each value, or pair of values, occurs and its mean target."""

import itertools

import numpy as np

from paceline.rows.columns.features import Features, Tensors
from paceline.rows.models.base import Problem

PRIOR_ROWS = 5
"""A mean is pulled towards the overall one as if by so many rows."""
INNER_FOLDS = 10
COMMON_ROWS = 200
"""A value with so many rows has a mean that gives no single row's label away."""
LARGE = 32
"""Trees find the crosses of smaller categories by themselves."""
MEAN_COLUMNS = 4


def choose_groups(features: Features, crosses: int) -> Tensors:
    """The categories and pairs to describe, with the keys that each has. No label has a say in it."""
    ids, sizes = features.categories, np.array(features.sizes)
    groups = [(i, i) for i in range(len(sizes))]
    keys = [np.unique(_keys(ids, group)) for group in groups]
    large = [i for i in np.argsort(-sizes, kind="stable")[:10].tolist() if sizes[i] > LARGE]
    pairs = []
    for pair in itertools.combinations(large if crosses else (), 2):
        found, counts = np.unique(_keys(ids, pair), return_counts=True)
        # A pair tells something where it recurs, and only as far as it is finer than either of its halves.
        finer = 1 - max(len(keys[i]) for i in pair) / len(found)
        pairs.append((finer * counts[counts > 1].sum() / len(ids), pair, found))
    for worth, pair, found in sorted(pairs, key=lambda entry: -entry[0])[:crosses]:
        if worth > 0.1:
            groups.append(pair)
            keys.append(found)
    return {
        "groups": np.array(groups, np.int32).reshape(-1, 2),
        "keys": np.concatenate([np.empty(0, np.int64), *keys]),
        "starts": np.cumsum([0, *map(len, keys)]),
    }


def places(groups: Tensors, features: Features) -> np.ndarray:
    """[groups, rows]: where each row's key is among all the keys. An unknown one is just past the last."""
    found = np.empty((len(groups["groups"]), len(features)), np.int32)
    for i, (start, stop) in enumerate(itertools.pairwise(groups["starts"].tolist())):
        known, keys = groups["keys"][start:stop], _keys(features.categories, groups["groups"][i])
        at = known.searchsorted(keys).clip(max=len(known) - 1)
        found[i] = np.where(known[at] == keys, start + at, len(groups["keys"]))
    return found


def fit_means(
    groups: Tensors, at: np.ndarray, problem: Problem, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From some rows: a table with a count and the means for each key, and those rows' own columns.

    A row's own columns leave out its label, or the trees would trust a rare value's mean far too much.
    """
    values, weights = _described(problem)[rows], problem.targets.weights[rows].mean(1)
    values = values - np.average(values, 0, weights)
    inner, addends = problem.groups[rows] % INNER_FOLDS, np.c_[weights, values * weights[:, None]]
    table = np.zeros((len(groups["keys"]) + 1, addends.shape[1]), np.float16)
    own = np.empty((len(at), addends.shape[1], len(rows)), np.float16)
    for i, (start, stop) in enumerate(itertools.pairwise(groups["starts"].tolist())):
        keys, size = at[i, rows] - start, stop - start
        cells = inner * size + keys
        by_fold = np.stack([np.bincount(cells, column, INNER_FOLDS * size) for column in addends.T], 1)
        sums, counts = by_fold.reshape(INNER_FOLDS, size, -1).sum(0), np.bincount(keys, minlength=size)
        table[start:stop] = np.c_[np.log1p(counts), sums[:, 1:] / (sums[:, :1] + PRIOR_ROWS)]
        is_common = counts[keys] >= COMMON_ROWS
        others = sums[keys] - by_fold[cells] * ~is_common[:, None]
        own[i, 0], own[i, 1:] = (
            np.log(counts[keys] + is_common),
            others[:, 1:].T / (others[:, 0] + PRIOR_ROWS),
        )
    return table, own


def looked_up(table: np.ndarray, at: np.ndarray) -> np.ndarray:
    """[groups, columns, rows]"""
    return table[at].transpose(0, 2, 1)


def _described(problem: Problem) -> np.ndarray:
    """The targets that get a mean: with many classes, the commonest."""
    values = problem.targets.distinct_values()
    return values[:, np.argsort(-values.sum(0), kind="stable")[:MEAN_COLUMNS]]


def _keys(ids: np.ndarray, group: tuple[int, int] | np.ndarray) -> np.ndarray:
    return ids[:, group[0]].astype(np.int64) << 32 | ids[:, group[1]]
