"""Store rows of unequal length as one flat array and the offsets at which they start."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np


@dataclass(frozen=True)
class Ragged:
    """A ragged array, in which row i is `values[offsets[i] : offsets[i + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray
    """There is one more offset than there are rows."""

    @staticmethod
    def from_lengths(values: np.ndarray, lengths: Iterable[int] | np.ndarray) -> "Ragged":
        sizes = lengths if isinstance(lengths, np.ndarray) else np.fromiter(lengths, np.int64)
        return Ragged(values, np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)]))

    @staticmethod
    def from_lists(rows: Sequence[Sequence[int]]) -> "Ragged":
        return Ragged.from_lengths(np.fromiter(chain.from_iterable(rows), np.int32), map(len, rows))

    @staticmethod
    def from_texts(texts: Sequence[str]) -> "Ragged":
        """Store each text as a row of UTF-8 bytes."""
        encoded = [text.encode() for text in texts]
        return Ragged.from_lengths(np.frombuffer(b"".join(encoded), np.uint8), map(len, encoded))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def padded(self, rows: np.ndarray, fill: int = 0) -> np.ndarray:
        """Return the given rows as a matrix padded with `fill`, at least one column wide."""
        starts, stops = self.offsets[rows], self.offsets[rows + 1]
        lengths = stops - starts
        width = max(1, int(lengths.max(initial=0)))
        matrix = np.full((len(rows), width), fill, self.values.dtype)
        if width > 100:  # Long rows are quicker to copy one by one than to index.
            for line, start, stop in zip(matrix, starts.tolist(), stops.tolist(), strict=True):
                line[: stop - start] = self.values[start:stop]
        else:
            matrix[np.arange(width) < lengths[:, None]] = self.values[concatenate_ranges(starts, lengths)]
        return matrix

    def texts(self, rows: np.ndarray) -> np.ndarray:
        """Decode the given rows from UTF-8 into an array of strings."""
        cells = [self.values[self.offsets[row] : self.offsets[row + 1]].tobytes().decode() for row in rows]
        return np.array(cells, dtype=object)


def concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the concatenation of `range(start, start + length)` for each start and length."""
    ends = np.cumsum(lengths)
    return np.repeat(starts - (ends - lengths), lengths) + np.arange(ends[-1] if len(ends) else 0)
