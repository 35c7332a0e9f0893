"""Collect a column's statistics in one pass and in bounded memory."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from paceline.data.cells import arrow
from paceline.data.cells.hashing import hash_texts
from paceline.data.cells.text import MISSING_MARKS, as_text, mask_isin

_SKETCH_SIZE = 4096


class ColumnTally:
    """A counter of a column's distinct cells. Once `capacity` is exceeded, its counts are only a sample."""

    def __init__(self, missing: Sequence[str], capacity: int) -> None:
        self.rows = 0
        self.blank = 0
        self.marked = 0  # This counts cells such as "NA", which are missing in a number or date column.
        self.characters = 0
        self.counts: Counter[str] = Counter()
        self.full = False
        self.kind: pa.DataType = pa.string()
        self.samples: list = []  # These are the first cells of a column of bytes or lists.
        self.lengths: Counter[int] = Counter()  # This counts the lists of each length.
        self._capacity = capacity
        self._missing = ("", *(value.strip() for value in missing))
        self._used_capacity = 0
        self._smallest_hashes = np.empty(0, np.uint64)

    @property
    def present(self) -> int:
        """Return the number of cells that are not blank."""
        return self.rows - self.blank

    @property
    def distinct(self) -> int:
        """Return the number of distinct cells: exact up to the capacity, and within a few percent beyond."""
        if self.counts and not self.full:
            return len(self.counts)
        if len(self._smallest_hashes) < _SKETCH_SIZE:
            return len(self._smallest_hashes)
        return min(self.present, round((_SKETCH_SIZE - 1) * 2.0**64 / float(self._smallest_hashes[-1])))

    def add(self, array: pa.Array, *, lists_as_labels: bool = False) -> None:
        """Count one chunk of the column. Bytes and numeric arrays are only sampled and hashed."""
        self.rows += len(array)
        if array.null_count == len(array):
            self.blank += len(array)
            return
        self.kind = kind = array.type
        sample_only = arrow.is_bytes(kind) or arrow.is_tensor(kind)
        if arrow.is_list(kind):
            self.lengths.update(pc.list_value_length(array).drop_null().to_pylist())
            sample_only = not arrow.is_text(kind.value_type) and not lists_as_labels
            sample_only &= not pa.types.is_integer(kind.value_type) or max(self.lengths) > 30
        if sample_only:
            self.blank += array.null_count
            samples_needed = (1 if arrow.is_tensor(kind) else 20) - len(self.samples)
            self.samples += array.drop_null()[:samples_needed].to_pylist()
            self._update_sketch(array.drop_null())
        else:
            self._add_text(array)

    def _add_text(self, array: pa.Array) -> None:
        cells, cell_counts = pc.value_counts(as_text(array).drop_null()).flatten()
        trimmed = pc.utf8_trim_whitespace(cells)
        is_present = ~mask_isin(trimmed, self._missing)
        counts = arrow.to_numpy(cell_counts) * is_present
        self.blank += len(array) - int(counts.sum())
        self.characters += int(arrow.to_numpy(pc.utf8_length(cells)) @ counts)
        self.marked += int(counts[mask_isin(pc.ascii_lower(trimmed), MISSING_MARKS)].sum())
        if not is_present.all():
            cells, counts = cells.filter(arrow.from_numpy(is_present)), counts[is_present]
        if self.full:
            self._update_sketch(cells)
            return
        before = len(self.counts)
        self.counts.update(dict(zip(cells.to_pylist(), counts.tolist(), strict=True)))
        self._used_capacity += (len(self.counts) - before) * (1 + cells.nbytes // max(len(cells), 1) // 100)
        if self._used_capacity > self._capacity:
            self.full = True
            self._update_sketch(arrow.strings(list(self.counts)))

    def _update_sketch(self, array: pa.Array) -> None:
        """Keep the k smallest hashes, whose density near zero estimates the number of distinct cells."""
        hashes = hash_texts(array)
        if len(self._smallest_hashes) == _SKETCH_SIZE:
            hashes = hashes[hashes < self._smallest_hashes[-1]]
        self._smallest_hashes = np.union1d(self._smallest_hashes, hashes)[:_SKETCH_SIZE]
