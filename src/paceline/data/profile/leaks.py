"""Whether one input alone gives the target away."""

from collections.abc import Mapping

import numpy as np

from paceline.data.profile.table import ColumnProfile

_LEAST_ROWS = 20


def leak_of(column: ColumnProfile, target: ColumnProfile, samples: Mapping[str, np.ndarray]) -> str | None:
    """How `column` gives `target` away, if it does. Samples are numbers, or hashes with 0 for missing."""
    if target.name not in samples or column.name == target.name:
        return None
    x, y = samples[column.name], samples[target.name]
    labelled = ~np.isnan(y) if target.type == "number" else y != 0
    x, y = x[labelled], y[labelled]
    if len(y) < _LEAST_ROWS:
        return None
    if target.type == "number":
        if column.type != "number" or (both := ~np.isnan(x)).sum() < max(_LEAST_ROWS, len(x) / 2):
            return None
        ranks = [np.unique(values[both], return_inverse=True)[1] for values in (x, y)]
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


def _mistakes_by_group(groups: np.ndarray, classes: np.ndarray) -> int:
    """Rows that are not of their group's largest class."""
    width = classes.max() + 1
    pairs, counts = np.unique(groups * width + classes, return_counts=True)
    largest = np.zeros(groups.max() + 1, np.int64)
    np.maximum.at(largest, pairs // width, counts)
    return len(groups) - int(largest.sum())
