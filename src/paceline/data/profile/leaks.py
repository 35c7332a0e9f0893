"""Whether one input alone gives the target away."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np

from paceline.data.profile.table import ColumnProfile
from paceline.data.profile.types import ID_NAME

_LEAST_ROWS = 20
_LEAST_IDS = 12
_MAX_SERIES_COLUMNS = 30
_LAG_NAME = re.compile(
    r"(?i)(^|[\W_])(lag|lagged|prev|previous|prior|last|yesterday|t-\d+)($|[\W_\d]|(?-i:[A-Z]))|(?-i:[a-z]Lag)"
)


def is_named_like_a_lag(column: str) -> bool:
    """Tell whether a column's name says that it holds earlier values, as `sales_lag1` or `prevClose` do."""
    return bool(_LAG_NAME.search(column))


def leak_of(column: ColumnProfile, target: ColumnProfile, samples: Mapping[str, np.ndarray]) -> str | None:
    """How `column` gives `target` away, if it does. Samples are numbers, or hashes with 0 for missing.

    An id or a lag of the target can tell it just as well, but is known when predicting, and so is no leak.
    """
    if target.name not in samples or column.name == target.name:
        return None
    # A code for the label has about as many values as the label, and an id has many more.
    is_id = ID_NAME.search(column.name) and column.distinct >= max(
        _LEAST_IDS, 0 if target.type == "number" else 3 * target.distinct
    )
    if is_id or not (how := _relation(column, target, samples)):
        return None
    return None if _is_lag(column, target, samples) else how


def _relation(column: ColumnProfile, target: ColumnProfile, samples: Mapping[str, np.ndarray]) -> str | None:
    x, y = samples[column.name], samples[target.name]
    labelled = ~np.isnan(y) if target.type == "number" else y != 0
    x, y = x[labelled], y[labelled]
    if len(y) < _LEAST_ROWS:
        return None
    if target.type == "number":
        if column.type != "number" or (both := ~np.isnan(x)).sum() < max(_LEAST_ROWS, len(x) / 2):
            return None
        ranks = [np.unique(values[both], return_inverse=True)[1] for values in (x, y)]
        # Ties share the rank of their first row, so that a rounded copy keeps its place.
        ranks = [np.searchsorted(np.sort(rank), rank) for rank in ranks]
        related = all(rank.any() for rank in ranks) and abs(np.corrcoef(ranks[0], ranks[1])[0, 1]) > 0.999
        return "the two rise and fall as one" if related else None
    classes = np.unique(y, return_inverse=True)[1]
    groups = np.unique(x, return_inverse=True)[1]
    # Allow a fiftieth of the mistakes that always naming the largest class would make.
    mistakes = len(y) - np.bincount(classes).max()
    if mistakes < 5:
        return None
    if groups.max() < len(y) / 5 and _mistakes_by_group(groups, classes) <= mistakes / 50:
        return "its value alone tells the label"
    if column.type == "number" and groups.max() >= len(y) / 5:
        changes = np.count_nonzero(np.diff(classes[np.lexsort((np.random.default_rng(0).random(len(x)), x))]))
        if changes <= classes.max() + mistakes / 50 and classes.max() < len(y) / 5:
            return "thresholds on it alone separate the classes"
    return None


def _is_lag(column: ColumnProfile, target: ColumnProfile, samples: Mapping[str, np.ndarray]) -> bool:
    """Tell whether the column is about other rows' labels rather than its own row's."""
    x, y = samples[column.name], samples[target.name]
    is_number = target.type == "number"
    usable = ~np.isnan(x) & ~np.isnan(y) if is_number else y != 0
    x, y = x[usable], y[usable]
    if not is_number:
        x = _majority_labels(x, y)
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
        for earlier, later in islice(_successive_rows(len(y), others), _MAX_SERIES_COLUMNS)
    )


def _successive_rows(rows: int, columns: Iterator[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each row's predecessor in the file, and then within each column that could name a series."""
    yield np.arange(rows - 1), np.arange(1, rows)
    for values in columns:
        order = np.argsort(values, kind="stable")
        if (same := values[order][1:] == values[order][:-1]).mean() > 0.5:
            yield order[:-1][same], order[1:][same]


def _repeats_other_labels(x: np.ndarray, y: np.ndarray) -> bool:
    """Tell whether `x` holds other rows' labels. That shows a lag of any length, in rows of any order.

    The value as far on the other side of the row's own label shows how often a match happens by luck.
    """
    labels, differs = np.unique(y), np.flatnonzero(x != y)
    differs = differs[np.unique(x[differs], return_index=True)[1]]  # a repeated value is no new evidence

    def matches(values: np.ndarray) -> int:
        tolerance = 1e-9 * np.abs(values)
        above = labels[np.searchsorted(labels, values - tolerance).clip(max=len(labels) - 1)]
        return int((np.abs(above - values) <= tolerance).sum())

    found, by_luck = matches(x[differs]), matches((2 * y - x)[differs])
    is_near = np.abs(x - y).mean() < 0.2 * y.std()  # a copy in other units is not
    return bool(is_near and found - by_luck > 4 * np.sqrt(found + by_luck))


def _majority_labels(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return, for each row, the most frequent label among the rows with its value."""
    groups, (labels, classes) = np.unique(x, return_inverse=True)[1], np.unique(y, return_inverse=True)
    pairs, counts = np.unique(groups * len(labels) + classes, return_counts=True)
    pairs = pairs[np.lexsort((-counts, pairs // len(labels)))]
    first_of_group = np.unique(pairs // len(labels), return_index=True)[1]
    return labels[pairs[first_of_group] % len(labels)][groups]


def _mistakes_by_group(groups: np.ndarray, classes: np.ndarray) -> int:
    """Rows that are not of their group's largest class."""
    width = classes.max() + 1
    pairs, counts = np.unique(groups * width + classes, return_counts=True)
    largest = np.zeros(groups.max() + 1, np.int64)
    np.maximum.at(largest, pairs // width, counts)
    return len(groups) - int(largest.sum())
