"""What one pass learns about a column, in bounded memory."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from paceline.data.cells import arrow
from paceline.data.cells.hashing import hash_texts
from paceline.data.cells.text import MISSING_MARKS, among, as_text

_SKETCH = 4096


class Tally:
    """Counts each distinct cell until there are too many. From then on those counts are only a sample."""

    def __init__(self, missing: Sequence[str], capacity: int) -> None:
        self.rows = 0
        self.blank = 0
        self.marked = 0  # cells such as "NA", which are missing if the column holds numbers or dates
        self.characters = 0
        self.counts: Counter[str] = Counter()
        self.full = False
        self.kind: pa.DataType = pa.string()
        self.samples: list = []  # the first cells of a column of bytes or lists
        self.lengths: Counter[int] = Counter()  # of its lists
        self.capacity = capacity
        self._missing = ("", *(value.strip() for value in missing))
        self._held = 0
        self._smallest_hashes = np.empty(0, np.uint64)

    @property
    def present(self) -> int:
        return self.rows - self.blank

    @property
    def distinct(self) -> int:
        """Exact up to the capacity, and within a few percent beyond it."""
        if self.counts and not self.full:
            return len(self.counts)
        if len(self._smallest_hashes) < _SKETCH:
            return len(self._smallest_hashes)
        return min(self.present, round((_SKETCH - 1) * 2.0**64 / float(self._smallest_hashes[-1])))

    def add(self, array: pa.Array, *, lists_as_labels: bool = False) -> None:
        self.rows += len(array)
        if array.null_count == len(array):
            self.blank += len(array)
            return
        self.kind = kind = array.type
        bulky = arrow.is_bytes(kind) or arrow.is_tensor(kind)
        if arrow.is_list(kind):
            self.lengths.update(pc.list_value_length(array).drop_null().to_pylist())
            bulky = not arrow.is_text(kind.value_type) and not lists_as_labels
            bulky &= not pa.types.is_integer(kind.value_type) or max(self.lengths) > 30
        if bulky:
            self.blank += array.null_count
            room = (1 if arrow.is_tensor(kind) else 20) - len(self.samples)
            self.samples += array.drop_null()[:room].to_pylist()
            self._sketch(array.drop_null())
        else:
            self._add_text(array)

    def _add_text(self, array: pa.Array) -> None:
        cells, tallies = pc.value_counts(as_text(array).drop_null()).flatten()
        trimmed = pc.utf8_trim_whitespace(cells)
        filled = ~among(trimmed, self._missing)
        counts = arrow.to_numpy(tallies) * filled
        self.blank += len(array) - int(counts.sum())
        self.characters += int(arrow.to_numpy(pc.utf8_length(cells)) @ counts)
        self.marked += int(counts[among(pc.ascii_lower(trimmed), MISSING_MARKS)].sum())
        if not filled.all():
            cells, counts = cells.filter(arrow.from_numpy(filled)), counts[filled]
        if self.full:
            self._sketch(cells)
            return
        before = len(self.counts)
        self.counts.update(dict(zip(cells.to_pylist(), counts.tolist(), strict=True)))
        self._held += (len(self.counts) - before) * (1 + cells.nbytes // max(len(cells), 1) // 100)
        if self._held > self.capacity:
            self.full = True
            self._sketch(arrow.strings(list(self.counts)))

    def _sketch(self, array: pa.Array) -> None:
        """Keep the smallest hashes: how closely they crowd zero tells how many distinct cells there are."""
        hashes = hash_texts(array)
        if len(self._smallest_hashes) == _SKETCH:
            hashes = hashes[hashes < self._smallest_hashes[-1]]
        self._smallest_hashes = np.union1d(self._smallest_hashes, hashes)[:_SKETCH]
