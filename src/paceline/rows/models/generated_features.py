"""Generated features for trees: arithmetic on numbers, a number within its group, and sets of columns.

They are chosen for each fit from its own training rows, so its out-of-fold predictions stay honest.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from paceline.data.privacy import MIN_SHARED_ROWS
from paceline.rows.columns.features import Features, Tensors
from paceline.rows.models.target_encoding import MAX_GROUP_COLUMNS, as_groups, hash_keys

OPERATIONS = (np.divide, np.multiply, np.subtract, np.add)
NO_OPERATION = -1
LARGEST = 1e30
PAIRED_COLUMNS, LEADING_COLUMNS, TRIPLES = 40, 12, 300
"""Every pair of the most important numbers is screened, and a sample of the triples of the leading ones."""
QUANTILES = np.array([0.02, 0.06, 0.12, 0.25, 0.37, 0.5, 0.63, 0.75, 0.88, 0.94, 0.98])
MAX_CORRELATION = 0.97
SEARCHED_COLUMNS, SEARCHED_SETS, BEAM_WIDTH = 20, 5, 5
MIN_CHI_SQUARE = 30.0
"""The best of several hundred useless sets explains less than this many times the residuals' variance."""
GROUPING_COLUMNS, CENTRED_COLUMNS = 3, 4


@dataclass(frozen=True)
class Pilot:
    """What a short first boosting run found on a sample of a fit's training rows."""

    importances: np.ndarray
    """The gain of each column, the categories first."""
    residuals: np.ndarray
    """What is left to explain, as [rows, outputs]."""
    hessians: np.ndarray


def screened_rows(rows: int) -> int:
    """Return the size of the pilot's sample. In a large table, few of 8,000 rows share a set's values."""
    return min(max(8_000, rows // 12), 50_000)


def raw_numbers(features: Features) -> np.ndarray:
    """Return the numbers in their own units, as [numbers, rows], with NaN where they are missing."""
    means, stds = features.scales.T[..., None]
    return np.where(features.numbers[..., 2].T > 0, np.nan, features.numbers[..., 1].T * stds + means).astype(
        np.float32
    )


@np.errstate(all="ignore")
def evaluate(formulas: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Compute `(a OP b) OP c` for each formula `[a, OP, b, OP, c]`. An undefined result is the lowest."""
    results = numbers[formulas[:, 0]]
    for operations, operands in (formulas.T[1:3], formulas.T[3:5]):
        for i, operation in enumerate(OPERATIONS):
            if len(chosen := np.flatnonzero(operations == i)):
                results[chosen] = operation(results[chosen], numbers[operands[chosen]])
    return np.fmin(np.fmax(results, -LARGEST, out=results), LARGEST, out=results)


def choose_formulas(features: Features, pilot: Pilot, count: int, random: np.random.Generator) -> np.ndarray:
    """Return the formulas on which one split best explains the pilot's residuals, without near-copies."""
    numbers = raw_numbers(features)
    by_importance = np.argsort(-pilot.importances[len(features.sizes) :], kind="stable").tolist()
    columns = list(
        itertools.islice((i for i in by_importance if len(np.unique(numbers[i])) > 3), PAIRED_COLUMNS)
    )
    pairs = itertools.product(itertools.combinations(columns, 2), range(len(OPERATIONS)))
    candidates: list[tuple] = [(a, operation, b, NO_OPERATION, 0) for (a, b), operation in pairs]
    if not (count and candidates):
        return np.empty((0, 5), np.int32)
    for _ in range(min(TRIPLES, len(columns) ** 3 // 2) if len(columns) > 2 else 0):
        a, b, c = random.permutation(columns[:LEADING_COLUMNS])[:3]
        candidates.append((a, random.integers(4), b, random.integers(2), c))
    formulas, count = np.array(candidates, np.int32), min(count, 4 * len(columns))
    blocks = np.array_split(formulas, 1 + len(formulas) // 48)
    gains = np.concatenate([_best_split_gains(evaluate(block, numbers), pilot) for block in blocks])
    formulas = formulas[np.argsort(-gains, kind="stable")[: 4 * count]]
    ranks = evaluate(formulas, numbers[:, :400]).argsort(1, "stable").argsort(1)
    correlations, kept = np.abs(np.atleast_2d(np.corrcoef(ranks))), [0]
    for i in range(1, len(formulas)):
        if len(kept) < count and correlations[i, kept].max() <= MAX_CORRELATION:
            kept.append(i)
    return formulas[kept]


def _best_split_gains(values: np.ndarray, pilot: Pilot) -> np.ndarray:
    """Return, for each row of `values`, the most that a split at one of `QUANTILES` lowers the loss."""
    ordered = np.sort(values[:, :512], 1)
    addends = np.c_[pilot.residuals - pilot.residuals.mean(0), pilot.hessians].astype(np.float32)
    thresholds = ordered.T[(QUANTILES * ordered.shape[1]).astype(int), :, None]
    sums = np.stack([(values > threshold).astype(np.float32) @ addends for threshold in thresholds])
    above, below = sums[..., -1] + 1, (pilot.hessians.sum() - sums[..., -1]).clip(0) + 1
    return (np.square(sums[..., :-1]).sum(2) * (1 / above + 1 / below)).max(0)


def choose_column_sets(
    codes: np.ndarray, categories: int, pilot: Pilot, count: int, random: np.random.Generator
) -> list[tuple[int, ...]]:
    """Return sets of columns whose values recur together, and the numbers that recur alone.

    The first are those that explain the most, and the rest are drawn at random from the important columns.
    """
    rows, by_importance = codes.shape[1], np.argsort(-pilot.importances, kind="stable").tolist()
    distinct = {i: len(np.unique(codes[i])) for i in by_importance[: 4 * LEADING_COLUMNS]}
    recurring = [i for i in distinct if 1 < distinct[i] < rows / 4] if count else []
    screened = codes[:, : len(pilot.residuals)]
    found = _search_column_sets(screened, recurring[:SEARCHED_COLUMNS], pilot, count)
    if count <= SEARCHED_SETS:
        return found
    columns, sets = recurring[:LEADING_COLUMNS], dict.fromkeys(found)
    for _ in range(2 * count if len(columns) > 1 else 0):
        chosen = tuple(
            sorted(random.permutation(columns)[: random.integers(2, MAX_GROUP_COLUMNS + 1)].tolist())
        )
        if len(sets) < count and len(np.unique(hash_keys(codes, as_groups([chosen])))) < 0.7 * rows:
            sets[chosen] = None
    return [*((i,) for i in columns if i >= categories and distinct[i] > 6), *sets]


def _search_column_sets(
    codes: np.ndarray, columns: list[int], pilot: Pilot, count: int
) -> list[tuple[int, ...]]:
    """Return the sets whose mean residuals, each without its own row, best explain the pilot's residuals.

    A beam search adds one column at a time. It finds what identifies a customer or a moment, for example.
    """
    residuals = pilot.residuals[:, pilot.residuals.var(0).argmax()]
    residuals, buckets = residuals - residuals.mean(), 8 << len(residuals).bit_length()
    hashes = {i: hash_keys(codes, as_groups([(i, i)]))[0] * np.uint64(2 * i + 1) for i in columns}

    def explain(chosen: tuple[int, ...]) -> tuple[float, np.ndarray]:
        keys = (sum(hashes[i] for i in chosen) >> np.uint64(16)).astype(np.int64) & (buckets - 1)
        means = (np.bincount(keys, residuals)[keys] - residuals) / (np.bincount(keys)[keys] + 1)
        covariance = max(0.0, means @ residuals)
        slope = covariance / (means @ means + 1e-30)
        return slope * covariance, slope * means

    beam: list[tuple[int, ...]] = [(i,) for i in columns]
    candidates = []
    for _ in range(MAX_GROUP_COLUMNS - 1):
        larger = sorted({tuple(sorted((*chosen, i))) for chosen in beam for i in columns if i not in chosen})
        gains = {chosen: explain(chosen)[0] for chosen in larger}
        beam = sorted(gains, key=gains.__getitem__, reverse=True)[:BEAM_WIDTH]
        candidates += beam
    if count <= SEARCHED_SETS:
        # Trees that rely on a few sets would prefer a set's noisy mean to the one column that it restates.
        alone = {i: explain((i,))[0] + MIN_CHI_SQUARE * residuals.var() for i in columns}
        candidates = [chosen for chosen in candidates if explain(chosen)[0] > max(alone[i] for i in chosen)]
    found: list[tuple[int, ...]] = []
    while candidates and len(found) < min(count, SEARCHED_SETS):
        best = max(candidates, key=lambda chosen: explain(chosen)[0])
        gain, explained = explain(best)
        if gain <= MIN_CHI_SQUARE * residuals.var():
            break
        found.append(candidates.pop(candidates.index(best)))
        residuals = residuals - explained / 2
    return found


def fit_group_means(features: Features, pilot: Pilot) -> Tensors:
    """Fit the mean rank of the most important numbers within each of the most important categories."""
    categories, numbers = (
        np.argsort(-part, kind="stable") for part in np.split(pilot.importances, [len(features.sizes)])
    )
    # Two of a column's ids are for unknown and missing values.
    categories = np.array(
        [i for i in categories if 4 < features.sizes[i] < len(features) / 10][:GROUPING_COLUMNS]
    )
    pairs, tables = list(itertools.product(categories, numbers[:CENTRED_COLUMNS])), [np.empty(0)]
    for category, number in pairs:
        ids, size = features.categories[:, category], features.sizes[category]
        sums = np.bincount(ids, features.numbers[:, number, 0], size)
        counts = np.bincount(ids, minlength=size)
        tables.append(np.where(counts >= MIN_SHARED_ROWS, sums / counts.clip(1), 0.5))
    starts = np.cumsum([*map(len, tables)])[:-1]
    return {
        "centred": np.c_[np.reshape(pairs, (-1, 2)), starts].astype(np.int64),
        "group_means": np.concatenate(tables, dtype=np.float32),
    }


def generate(tensors: Tensors, features: Features) -> list[np.ndarray]:
    """Return the blocks of generated columns that a fit's tensors describe, each as [columns, rows]."""
    if "formulas" not in tensors:
        return []
    categories, numbers, starts = tensors["centred"].T
    means = tensors["group_means"][features.categories[:, categories] + starts]
    return [evaluate(tensors["formulas"], raw_numbers(features)), (features.numbers[:, numbers, 0] - means).T]
