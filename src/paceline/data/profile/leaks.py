"""Detect target leakage, where one input alone reveals the target."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np

from paceline.data.profile.table import ColumnProfile
from paceline.data.profile.types import ID_NAME

_MIN_ROWS = 20
_MIN_IDS = 12
_MAX_SERIES_COLUMNS = 30
_LAG_NAME = re.compile(
    r"(?i)(^|[\W_])(lag|lagged|prev|previous|prior|last|yesterday|t-\d+)($|[\W_\d]|(?-i:[A-Z]))|(?-i:[a-z]Lag)"
)


def is_named_like_a_lag(column: str) -> bool:
    """Return whether a column's name says that it holds earlier values, as `sales_lag1` or `prevClose` do."""
    return bool(_LAG_NAME.search(column))


def describe_leak(
    column: ColumnProfile, target: ColumnProfile, samples: Mapping[str, np.ndarray]
) -> str | None:
    """Describe how `column` leaks `target`, or return None.

    `samples` holds numbers, or hashes with 0 for missing. An id or a lag of the target can predict it just
    as well, but is known at prediction time, and so is not a leak.
    """
    if target.name not in samples or column.name == target.name:
        return None
    # A code for the label has about as many values as the label, and an id has many more.
    min_ids = max(_MIN_IDS, 0 if target.type == "number" else 3 * target.distinct)
    is_id = ID_NAME.search(column.name) and column.distinct >= min_ids
    if is_id or not (reason := _describe_relation(column, target, samples)):
        return None
    return None if _is_lag(column, target, samples) else reason


def _describe_relation(
    column: ColumnProfile, target: ColumnProfile, samples: Mapping[str, np.ndarray]
) -> str | None:
    """Describe how the column predicts the target almost perfectly, or return None if it does not."""
    x, y = samples[column.name], samples[target.name]
    labelled = ~np.isnan(y) if target.type == "number" else y != 0
    x, y = x[labelled], y[labelled]
    if len(y) < _MIN_ROWS:
        return None
    if target.type == "number":
        if column.type != "number" or (both_present := ~np.isnan(x)).sum() < max(_MIN_ROWS, len(x) / 2):
            return None

        # Ties share the rank of their first row, so that a rounded copy keeps its place.
        ranks = [np.searchsorted(np.sort(values), values) for values in (x[both_present], y[both_present])]
        is_correlated = all(rank.any() for rank in ranks) and abs(np.corrcoef(ranks)[0, 1]) > 0.999
        return "the two rise and fall as one" if is_correlated else None
    classes = np.unique(y, return_inverse=True)[1]
    groups = np.unique(x, return_inverse=True)[1]
    # Allow a fiftieth of the errors that always predicting the majority class would make.
    baseline_errors = len(y) - np.bincount(classes).max()
    if baseline_errors < 5:
        return None
    if groups.max() < len(y) / 5 and (_predict_majority_labels(x, y) != y).sum() <= baseline_errors / 50:
        return "its value alone tells the label"
    if column.type == "number" and groups.max() >= len(y) / 5:
        changes = np.count_nonzero(np.diff(classes[np.lexsort((np.random.default_rng(0).random(len(x)), x))]))
        if changes <= classes.max() + baseline_errors / 50 and classes.max() < len(y) / 5:
            return "thresholds on it alone separate the classes"
    return None


def _is_lag(column: ColumnProfile, target: ColumnProfile, samples: Mapping[str, np.ndarray]) -> bool:
    """Return whether the column reflects the labels of other rows rather than the label of its own row."""
    x, y = samples[column.name], samples[target.name]
    is_number = target.type == "number"
    usable = ~np.isnan(x) & ~np.isnan(y) if is_number else y != 0
    x, y = x[usable], y[usable]
    if not is_number:
        x = _predict_majority_labels(x, y)
    if np.array_equal(x, y):
        return False
    if is_named_like_a_lag(column.name) or (is_number and _repeats_other_labels(x, y)):
        return True

    def distance(one: np.ndarray, other: np.ndarray) -> float:
        return float(np.mean(np.abs(one - other) if is_number else one != other))

    # The margin keeps a scaled copy of the label, which is far from both rows, from passing by luck.
    others = (values[usable] for name, values in samples.items() if name not in (column.name, target.name))
    return any(
        distance(x[later], y[earlier]) < 0.9 * distance(x[later], y[later])
        for earlier, later in islice(_pair_adjacent_rows(len(y), others), _MAX_SERIES_COLUMNS)
    )


def _pair_adjacent_rows(rows: int, columns: Iterator[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (earlier, later) indices of adjacent rows: in the file, then within each possible series id."""
    yield np.arange(rows - 1), np.arange(1, rows)
    for values in columns:
        order = np.argsort(values, kind="stable")
        if (same := values[order][1:] == values[order][:-1]).mean() > 0.5:
            yield order[:-1][same], order[1:][same]


def _repeats_other_labels(x: np.ndarray, y: np.ndarray) -> bool:
    """Return whether `x` holds other rows' labels. That shows a lag of any length, in rows of any order.

    The value as far on the other side of the row's own label shows how often a match is a coincidence.
    """
    labels, differs = np.unique(y), np.flatnonzero(x != y)
    differs = differs[np.unique(x[differs], return_index=True)[1]]  # A repeated value is no new evidence.

    def count_matches(values: np.ndarray) -> int:
        tolerance = 1e-9 * np.abs(values)
        above = labels[np.searchsorted(labels, values - tolerance).clip(max=len(labels) - 1)]
        return int((np.abs(above - values) <= tolerance).sum())

    match_count, random_match_count = count_matches(x[differs]), count_matches((2 * y - x)[differs])
    is_near = np.abs(x - y).mean() < 0.2 * y.std()  # A copy in other units is not near.
    return bool(is_near and match_count - random_match_count > 4 * np.sqrt(match_count + random_match_count))


def _predict_majority_labels(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return, for each row, the most frequent label among the rows with its value."""
    groups, (labels, classes) = np.unique(x, return_inverse=True)[1], np.unique(y, return_inverse=True)
    pairs, counts = np.unique(groups * len(labels) + classes, return_counts=True)
    pairs = pairs[np.lexsort((-counts, pairs // len(labels)))]
    first_of_group = np.unique(pairs // len(labels), return_index=True)[1]
    return labels[pairs[first_of_group] % len(labels)][groups]
