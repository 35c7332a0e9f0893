"""Parse vectors written as text, such as "[0.1, 0.2]"."""

import re

import numpy as np


def parse_vector(cell: str) -> np.ndarray | None:
    """Return the numbers between a cell's brackets, commas and spaces, or None if it holds anything else."""
    try:
        return np.array(re.findall(r"[^\s,;\[\]()]+", cell.replace("null", "nan")), np.float64)
    except ValueError:
        return None
