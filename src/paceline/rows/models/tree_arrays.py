"""Trees stored as plain arrays, and prediction with them in NumPy.

A tree is kept in the order in which it grew: split `j` sends some rows of an earlier leaf to the new leaf
`j + 1`. Replaying that for many trees and rows at once takes only comparisons of bytes.
"""

from dataclasses import dataclass

import numpy as np

from paceline.rows.columns.features import Tensors

PADDING_BIN = 255
"""No row is in a higher bin, so a split at this one pads a small tree."""
BLOCK_BYTES = 1 << 17
"""The number of trees times rows to process at once, so that the work stays in the CPU cache."""


@dataclass(frozen=True)
class Forest:
    """The boosted trees of one fit, for every output."""

    cuts: np.ndarray
    """The thresholds of every column, one column after another, each in rising order."""
    starts: np.ndarray
    """The index in `cuts` at which each column's thresholds start."""
    columns: np.ndarray
    """The column that each split tests. Like `bins` and `parents`, it is [outputs, splits, trees]."""
    bins: np.ndarray
    """A row moves to the new leaf if more than this many of its column's thresholds are below its value."""
    parents: np.ndarray
    leaves: np.ndarray
    """The leaf values, as [outputs, trees, leaves]."""

    def to_tensors(self, prefix: str) -> Tensors:
        return {prefix + name: np.ascontiguousarray(array) for name, array in vars(self).items()}

    @staticmethod
    def from_tensors(tensors: Tensors, prefix: str) -> "Forest":
        return Forest(**{name: tensors[prefix + name] for name in Forest.__annotations__})

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Return the summed leaf values as [rows, outputs], for `values` of shape [columns, rows]."""
        binned = np.zeros(values.shape, np.uint8)
        for i in np.flatnonzero(np.diff(self.starts)).tolist():
            binned[i] = self.cuts[self.starts[i] : self.starts[i + 1]].searchsorted(values[i])
        outputs, trees, _ = self.leaves.shape
        sums, step = np.zeros((outputs, values.shape[1])), max(1, BLOCK_BYTES // max(1, values.shape[1]))
        for output in range(outputs):
            for start in range(0, trees, step):
                sums[output] += self._sum_trees(binned, output, slice(start, start + step))
        return sums.T

    def _sum_trees(self, binned: np.ndarray, output: int, trees: slice) -> np.ndarray:
        values = self.leaves[output, trees]
        leaf = np.zeros((len(values), binned.shape[1]), np.uint8)
        splits = (part[output, :, trees] for part in (self.columns, self.bins, self.parents))
        for new, (columns, bins, parents) in enumerate(zip(*splits, strict=True), 1):
            moves = binned.take(columns, 0) > bins[:, None]
            moves &= leaf == parents[:, None]
            np.maximum(leaf, moves.view(np.uint8) * np.uint8(new), out=leaf)
        leaf_indices = leaf + np.arange(0, values.size, values.shape[1])[:, None]
        return values.reshape(-1).take(leaf_indices).sum(0, dtype=np.float64)
