"""What all codecs have in common."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from paceline.config.data import Data
from paceline.data.cache import Arrays
from paceline.data.cells import arrow
from paceline.data.cells.text import as_text
from paceline.data.ragged import Ragged
from paceline.errors import shorten


@dataclass
class Reading:
    """What is learnt in one pass over one file."""

    data: Data
    folder: str = ""
    opens_files: bool = True
    formats: dict[str, Any] = field(default_factory=dict)
    """How this file spells the numbers or dates of each column."""
    notes: Counter[str] = field(default_factory=Counter)
    """The number of rows that each remark applies to."""


@dataclass(frozen=True)
class Cells:
    """One column of some rows."""

    name: str
    array: pa.Array
    reading: Reading
    place: Callable[[int], str] = str
    faults: dict[int, str] = field(default_factory=dict)
    """Why each unusable row is so. All the columns of the rows share it."""
    neighbour: Callable[[str], "Cells"] | None = None

    def __len__(self) -> int:
        return len(self.array)

    def texts(self) -> list[str]:
        """A missing cell is an empty text."""
        missing = {None, *self.reading.data.missing}
        return ["" if text in missing else text for text in as_text(self.array).to_pylist()]

    def distinct(self) -> tuple[list[str | None], np.ndarray]:
        """The different texts, with None for a missing cell, and each row's position among them."""
        coded = as_text(self.array).dictionary_encode(null_encoding="encode")
        missing = {"", *self.reading.data.missing}
        texts = [None if t is None or t.strip() in missing else t for t in coded.dictionary.to_pylist()]
        return texts, arrow.to_numpy(coded.indices)

    def reject(self, row: int, cause: str) -> None:
        if row not in self.faults:
            self.faults[row] = f'{self.place(row)}: column "{self.name}" {cause}'

    def reject_values(self, bad: np.ndarray, wanted: str) -> None:
        for row in np.flatnonzero(bad).tolist():
            value = shorten(str(self.array[row].as_py()))
            self.reject(
                row, f'holds "{value}", which is not {wanted}. Mend it, or list it under data.missing.'
            )

    def note(self, count: int, remark: str) -> None:
        if count:
            self.reading.notes[f'column "{self.name}" {remark}'] += int(count)


class Codec:
    """A dataclass whose fields, JSON values and arrays, are all that is stored."""

    kind: ClassVar[str]
    block: ClassVar[str | None] = None
    """Columns of one block share an array, so that a wide table is cheap to batch."""

    def encode(self, cells: Cells) -> Arrays:
        raise NotImplementedError

    def collate(self, arrays: Arrays, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Some encoded rows as a batch."""
        return {name: a.padded(rows) if isinstance(a, Ragged) else a[rows] for name, a in arrays.items()}
