"""Cells that hold arrays of numbers."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from paceline.data.columns.codec import Cells
from paceline.errors import shorten


def as_tensors(cells: Cells) -> Sequence[np.ndarray | None]:
    """Each cell as an array, or None if it is missing or was rejected."""
    if isinstance(cells.array, pa.FixedShapeTensorArray) and not cells.array.null_count:
        flat = cells.array.storage.flatten().to_numpy(zero_copy_only=False)
        return list(flat.reshape(len(cells), *cells.array.type.shape))
    return [as_tensor(cells, row, value) for row, value in enumerate(cells.array.to_pylist())]


def as_tensor(cells: Cells, row: int, value: Any) -> np.ndarray | None:
    if value is None or value == "" or value in cells.reading.data.missing:
        return None
    try:
        if isinstance(value, str):
            nested = value.count("[") > 1
            value = json.loads(value) if nested else value.strip("[]() ").replace(",", " ").replace(";", " ").split()
        return np.array(value, np.float64)
    except (ValueError, TypeError, RecursionError):
        cells.reject(row, f'holds "{shorten(str(value))}", which is not an array of numbers. Mend it.')
        return None
