"""Detects integer columns that are identifiers, such as store numbers, and not measurements."""

import numpy as np

from paceline.rows.columns.row_chunk import Cells
from paceline.rows.columns.summary import DataSummary

MIN_CATEGORIES = 16
"""Fewer values are told apart well enough as numbers."""
STANDARD_ERRORS = 3.5
"""This is so high that random labels almost never pass, so the choice leaks no label into validation."""


def find_integer_categories(summary: DataSummary) -> list[str]:
    """Return the names of the numeric inputs that should also be encoded as categories."""
    columns = [summary.column(name) for name in summary.of_type("number")]
    columns = [
        c
        for c in columns
        if (c.is_whole or c.invalid_cells) and MIN_CATEGORIES < c.distinct < (summary.rows - c.missing) / 1.5
    ]
    if not columns:
        return []
    sample = summary.sample([*(column.name for column in columns), *summary.heads])
    targets = [_encode_target(summary, sample.cells(name)) for name in summary.heads]
    numbers = {column.name: sample.cells(column.name).numbers(column.number_format) for column in columns}
    return [
        name for name, values in numbers.items() if any(_is_categorical(values, target) for target in targets)
    ]


def _encode_target(summary: DataSummary, cells: Cells) -> np.ndarray:
    """Return a head's labels as one number for each row: a rank, an arbitrary number for a class, or NaN."""
    column = summary.column(cells.name)
    if column.type == "number":
        values = cells.numbers(column.number_format)
        return np.where(np.isnan(values), np.nan, np.sort(values).searchsorted(values))
    texts, inverse = cells.distinct()
    return np.array([np.nan if text is None else i % 3 for i, text in enumerate(texts)])[inverse]


def _is_categorical(numbers: np.ndarray, target: np.ndarray) -> bool:
    """Return whether targets covary much more among rows with equal numbers than with adjacent ones.

    That holds for an identifier, but not for a measurement.
    """
    known = ~np.isnan(numbers + target)
    _, inverse, counts = np.unique(numbers[known], return_inverse=True, return_counts=True)
    if len(counts) < 2 or not target[known].std():
        return False
    target = (target[known] - target[known].mean()) / target[known].std()
    sums, squares = np.bincount(inverse, target), np.bincount(inverse, target**2)
    pairs, weights = (counts * (counts - 1.0)).clip(1)[:-1], np.minimum(counts - 1, 50)[:-1]
    next_pairs = counts[:-1] * counts[1:].astype(float)
    within_covariance = weights @ ((sums**2 - squares)[:-1] / pairs)
    adjacent_covariance = weights @ (sums[:-1] * sums[1:] / next_pairs)
    standard_error = np.sqrt(weights**2 @ (2 / pairs + 1 / next_pairs))
    return bool(
        within_covariance > 2 * adjacent_covariance
        and within_covariance - adjacent_covariance > STANDARD_ERRORS * standard_error
    )
