"""Cells that hold a fixed number of numbers: as a list, as an array, or as text such as "[0.1, 0.2]"."""

import math
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from paceline.data.cells import arrow
from paceline.data.cells.text import as_text


def parse_vectors(array: pa.Array, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Float32 values [rows, *shape], NaN for a missing cell, and which cells hold something else."""
    array = arrow.contiguous(array)
    array = array.storage if arrow.is_tensor(array.type) else array
    size = math.prod(shape)
    values = np.full((len(array), size), np.nan, np.float32)
    bad = np.zeros(len(array), bool)
    if arrow.is_list(array.type) and arrow.is_number(array.type.value_type):
        lengths = arrow.to_numpy(pc.list_value_length(array))
        fits = lengths == size
        items = array.filter(arrow.from_numpy(fits)).flatten().cast(pa.float32(), safe=False)
        values[fits] = arrow.to_numpy(items, fill=np.nan).reshape(-1, size)
        bad = ~fits & (lengths > 0)
    else:
        for row, cell in enumerate(as_text(array).to_pylist()):
            numbers = numbers_in(cell) if cell and cell.strip() else np.empty(0)
            if numbers is not None and len(numbers) == size:
                values[row] = numbers
            else:
                bad[row] = numbers is None or len(numbers) > 0
    return values.reshape(-1, *shape), bad


def numbers_in(cell: str) -> np.ndarray | None:
    """The numbers of a cell that holds nothing else, between brackets, commas and spaces."""
    try:
        return np.array(re.findall(r"[^\s,;\[\]()]+", cell.replace("null", "nan")), np.float64)
    except ValueError:
        return None
