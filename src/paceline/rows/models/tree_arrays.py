"""Trees as plain arrays, and their sum in NumPy.

A tree is kept in the order in which it grew: split `j` sends some rows of an earlier leaf to the new leaf
`j + 1`. Replaying that for many trees and rows at once takes only comparisons of bytes.
"""

from dataclasses import dataclass

import numpy as np

from paceline.rows.columns.features import Tensors

NEVER = 255
"""No row is in a higher bin, so a split at this one pads a small tree."""
BLOCK_BYTES = 1 << 17
"""Trees times rows at once, so that the work stays in the processor's cache."""


@dataclass(frozen=True)
class Forest:
    cuts: np.ndarray
    """The thresholds of every column, one column after another, each in rising order."""
    starts: np.ndarray
    """Where each column's start."""
    columns: np.ndarray
    """[scores, splits, trees], as are the next two."""
    bins: np.ndarray
    """A row moves to the new leaf if more than this many of its column's thresholds are below its value."""
    parents: np.ndarray
    leaves: np.ndarray
    """[scores, trees, leaves]"""

    def to_tensors(self, prefix: str) -> Tensors:
        return {prefix + name: np.ascontiguousarray(array) for name, array in vars(self).items()}

    @staticmethod
    def from_tensors(tensors: Tensors, prefix: str) -> "Forest":
        return Forest(**{name: tensors[prefix + name] for name in Forest.__annotations__})

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """From [columns, rows] to [rows, scores]."""
        binned = np.zeros(values.shape, np.uint8)
        for i in np.flatnonzero(np.diff(self.starts)).tolist():
            binned[i] = self.cuts[self.starts[i] : self.starts[i + 1]].searchsorted(values[i])
        scores, trees, _ = self.leaves.shape
        sums, step = np.zeros((scores, values.shape[1])), max(1, BLOCK_BYTES // max(1, values.shape[1]))
        for score in range(scores):
            for start in range(0, trees, step):
                sums[score] += self._sum(binned, score, slice(start, start + step))
        return sums.T

    def _sum(self, binned: np.ndarray, score: int, trees: slice) -> np.ndarray:
        values = self.leaves[score, trees]
        leaf = np.zeros((len(values), binned.shape[1]), np.uint8)
        splits = (part[score, :, trees] for part in (self.columns, self.bins, self.parents))
        for new, (columns, bins, parents) in enumerate(zip(*splits, strict=True), 1):
            moves = binned.take(columns, 0) > bins[:, None]
            moves &= leaf == parents[:, None]
            np.maximum(leaf, moves.view(np.uint8) * np.uint8(new), out=leaf)
        places = leaf + np.arange(0, values.size, values.shape[1])[:, None]
        return values.reshape(-1).take(places).sum(0, dtype=np.float64)
