"""Vectors written as text, such as "[0.1, 0.2]"."""

import re

import numpy as np


def numbers_in(cell: str) -> np.ndarray | None:
    """The numbers of a cell that holds nothing else, between brackets, commas and spaces."""
    try:
        return np.array(re.findall(r"[^\s,;\[\]()]+", cell.replace("null", "nan")), np.float64)
    except ValueError:
        return None
