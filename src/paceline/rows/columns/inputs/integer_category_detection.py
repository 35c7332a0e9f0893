"""Telling whole numbers that name things, such as stores, from those that measure them."""

import numpy as np

from paceline.rows.columns.row_chunk import Cells
from paceline.rows.columns.summary import Shape

FEWEST_CODES = 16
"""Fewer values are told apart well enough as numbers."""
STANDARD_ERRORS = 3.5
"""So many that random labels all but never pass, and the choice carries no label into validation."""


def find_codes(shape: Shape) -> list[str]:
    columns = [shape.column(name) for name in shape.of_type("number")]
    columns = [
        c
        for c in columns
        if (c.is_whole or c.misfits) and FEWEST_CODES < c.distinct < (shape.rows - c.missing) / 1.5
    ]
    if not columns:
        return []
    sample = shape.sample([*(column.name for column in columns), *shape.heads])
    signals = [_signal(shape, sample.cells(name)) for name in shape.heads]
    numbers = {column.name: sample.cells(column.name).numbers(column.number_format) for column in columns}
    return [name for name, own in numbers.items() if any(_names_things(own, signal) for signal in signals)]


def _signal(shape: Shape, cells: Cells) -> np.ndarray:
    """A head's labels as one number for each row, or NaN: a rank, or some number for each class."""
    column = shape.column(cells.name)
    if column.type == "number":
        values = cells.numbers(column.number_format)
        return np.where(np.isnan(values), np.nan, np.sort(values).searchsorted(values))
    texts, which = cells.distinct()
    return np.array([np.nan if text is None else i % 3 for i, text in enumerate(texts)])[which]


def _names_things(numbers: np.ndarray, signal: np.ndarray) -> bool:
    """Labels go together at one value of a measure no more than at neighbouring values. At a name they do."""
    known = ~np.isnan(numbers + signal)
    _, which, counts = np.unique(numbers[known], return_inverse=True, return_counts=True)
    if len(counts) < 2 or not signal[known].std():
        return False
    signal = (signal[known] - signal[known].mean()) / signal[known].std()
    sums, squares = np.bincount(which, signal), np.bincount(which, signal**2)
    pairs, weights = (counts * (counts - 1.0)).clip(1)[:-1], np.minimum(counts - 1, 50)[:-1]
    next_pairs = counts[:-1] * counts[1:].astype(float)
    same = weights @ ((sums**2 - squares)[:-1] / pairs)
    neighbouring = weights @ (sums[:-1] * sums[1:] / next_pairs)
    noise = np.sqrt(weights**2 @ (2 / pairs + 1 / next_pairs))
    return bool(same > 2 * neighbouring and same - neighbouring > STANDARD_ERRORS * noise)
