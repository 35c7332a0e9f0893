"""Parses cells that hold arrays of numbers."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from paceline.data.cells import arrow
from paceline.data.cells.numbers import parse_vector
from paceline.errors import shorten
from paceline.rows.columns.row_chunk import Cells


def as_tensors(cells: Cells) -> Sequence[np.ndarray | None]:
    """Return each cell as an array, or None if it is missing or was rejected."""
    if isinstance(cells.array, pa.FixedShapeTensorArray) and not cells.array.null_count:
        flat = arrow.to_numpy(cells.array.storage.flatten(), fill=np.nan)
        return list(flat.reshape(len(cells), *cells.array.type.shape))
    return [as_tensor(cells, row, value) for row, value in enumerate(cells.array.to_pylist())]


def as_tensor(cells: Cells, row: int, value: Any) -> np.ndarray | None:
    """Return one cell's value as an array, or None if it is missing. Reject the row if it is no array."""
    if value is None or value == "" or value in cells.reading.data.missing:
        return None
    try:
        if isinstance(value, str):
            flat = parse_vector(value) if value.count("[") < 2 else None
            return np.array(json.loads(value), np.float64) if flat is None else flat
        return np.array(value, np.float64)
    except (ValueError, TypeError, RecursionError):
        cells.reject(row, f'holds "{shorten(str(value))}", which is not an array of numbers. Fix it.')
        return None
