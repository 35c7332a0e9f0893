"""Encodes integers that are identifiers, such as store numbers, as categories."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from paceline.data.cache import Arrays
from paceline.data.cells.hashing import hash_numbers
from paceline.data.cells.numbers import NumberFormat
from paceline.rows.columns.base import Dense, Input, Probe
from paceline.rows.columns.inputs.category import MAX_VALUES, MISSING, OTHER
from paceline.rows.columns.row_chunk import Cells


@dataclass
class IntegerCategories(Input):
    """The codec that maps each recurring number to a category id."""

    kind, block = "codes", "categories"
    format: dict[str, Any]
    values: np.ndarray
    """The sorted hashes of the numbers that recur in training, and of infinity."""
    ids: np.ndarray | None = None
    """The id of each hash. If None, `values` holds the numbers in the order of their ids, as before 0.3.0."""

    def __post_init__(self) -> None:
        if self.ids is None:
            hashes = hash_numbers(self.values)
            order = hashes.argsort()
            self.values, self.ids = hashes[order], (order + 2).astype(np.int32)

    @staticmethod
    def fit(cells: Cells, number_format: NumberFormat) -> "IntegerCategories":
        numbers = cells.numbers(number_format)
        values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
        common = np.argsort(-counts, kind="stable")[: min(MAX_VALUES, (counts > 1).sum())]
        return IntegerCategories(
            dataclasses.asdict(number_format), np.append(np.sort(values[common]), np.inf)
        )

    @property
    def size(self) -> int:
        return len(self.values) + 1

    def encode(self, cells: Cells) -> Arrays:
        numbers = cells.numbers(NumberFormat(**self.format))
        assert self.ids is not None
        hashes = hash_numbers(numbers)
        positions = self.values.searchsorted(hashes).clip(max=len(self.values) - 1)
        ids = np.where(
            self.values[positions] == hashes, self.ids[positions], np.where(np.isnan(numbers), MISSING, OTHER)
        )
        return {"categories": ids.astype(np.int32)[:, None]}

    def probe(self, probe: Probe) -> Dense:
        return {"categories": probe.random.integers(0, self.size, (probe.rows, 1))}
