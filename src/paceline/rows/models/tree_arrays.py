"""Trees stored as plain arrays, and prediction with them in NumPy.

A tree is kept in the order in which it grew: split `j` sends some rows of an earlier leaf to the new leaf
`j + 1`. Many rows are predicted by replaying that on bitsets, 64 rows to a word. A few walk down the trees.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np

from paceline.process import map_in_threads
from paceline.rows.columns.features import Tensors

PADDING_BIN = 255
"""A split at this bin moves no row, and pads a small tree."""
MAX_WALKING_ROWS = 12
BATCH_ROWS = 4096
BITSET_BYTES, LEAF_IDS = 12 << 20, 1 << 18
"""Blocks of these sizes stay in the CPU's caches, and threads on them seldom wait for the GIL."""
MIN_THREADED_WORK = 1 << 20
"""Threads pay from this many trees times rows."""


def concatenate_padded(arrays: Sequence[np.ndarray], fill: float = 0) -> np.ndarray:
    """Concatenate arrays along their first axis, after padding the ends of the others to the same size."""
    shape = np.max([array.shape for array in arrays], 0)
    return np.concatenate(
        [np.pad(array, [(0, gap) for gap in shape - array.shape], constant_values=fill) for array in arrays]
    )


@contextlib.contextmanager
def _unbuffered() -> Iterator[None]:
    """Keep NumPy from copying rows into its buffers to broadcast, which takes longer than the operation."""
    with np.errstate():
        np.setbufsize(256)
        yield


@dataclass(frozen=True)
class Forest:
    """Several groups of trees. Each group sums to one output, or to several if its leaves are vectors."""

    cuts: np.ndarray
    """The thresholds of every column, one column after another, each in rising order."""
    starts: np.ndarray
    """The index in `cuts` at which each column's thresholds start."""
    columns: np.ndarray
    """The column that each split tests. Like `bins` and `parents`, it is [groups, splits, trees]."""
    bins: np.ndarray
    """Which of its column's thresholds a split tests. A row whose value is above it moves to the new leaf."""
    parents: np.ndarray
    leaves: np.ndarray
    """The leaf values, as [outputs, trees, leaves]."""
    categorical: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """The columns in which a row moves if its value differs from the threshold."""

    def to_tensors(self) -> Tensors:
        return {part.name: getattr(self, part.name) for part in fields(self)}

    @staticmethod
    def from_tensors(tensors: Tensors) -> "Forest":
        return Forest(**{part.name: tensors[part.name] for part in fields(Forest) if part.name in tensors})

    @staticmethod
    def from_splits(
        columns: np.ndarray,
        thresholds: np.ndarray,
        parents: np.ndarray,
        leaves: np.ndarray,
        width: int,
        categorical: Sequence[int] = (),
    ) -> "Forest":
        """Build a forest on `width` columns from its splits, of which those at infinity are padding."""
        bins, is_real = np.full(columns.shape, PADDING_BIN, np.uint8), np.isfinite(thresholds)
        values, value_ids = np.unique(thresholds[is_real], return_inverse=True)
        cells = columns[is_real].astype(np.int64) * len(values) + value_ids
        used, cut_ids = np.unique(cells, return_inverse=True)
        starts = used.searchsorted(np.arange(width + 1) * len(values))
        bins[is_real] = cut_ids - starts[columns[is_real]]
        columns, parents = (
            array.astype(np.min_scalar_type(array.max(initial=0))) for array in (columns, parents)
        )
        cuts = values[used % max(1, len(values))]
        return Forest(cuts, starts, columns, bins, parents, leaves, np.array(categorical, np.int64))

    @staticmethod
    def joined(forests: Sequence["Forest"]) -> "Forest":
        """Return one forest with the outputs of all, which reads their columns one after another."""
        offsets = np.cumsum([0, *(len(forest.starts) - 1 for forest in forests)], dtype=np.int32)
        return Forest(
            np.concatenate([forest.cuts for forest in forests]),
            np.concatenate([[0], *(np.diff(forest.starts) for forest in forests)]).cumsum(),
            concatenate_padded([forest.columns + offsets[i] for i, forest in enumerate(forests)]),
            concatenate_padded([forest.bins for forest in forests], PADDING_BIN),
            concatenate_padded([forest.parents for forest in forests]),
            concatenate_padded([forest.leaves for forest in forests]),
            np.concatenate([forest.categorical + offsets[i] for i, forest in enumerate(forests)]),
        )

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Return the summed leaf values as [rows, outputs], for float32 `values` of shape [columns, rows]."""
        if values.shape[1] <= MAX_WALKING_ROWS:
            return self._walk(values)
        batches = np.array_split(values, -(-values.shape[1] // BATCH_ROWS), 1)
        return np.concatenate([self._replay(batch) for batch in batches])

    @cached_property
    def _cut_ids(self) -> np.ndarray:
        """Each split's index in `cuts`, which for padding is one past the end."""
        ids = self.starts.astype(np.int32)[self.columns] + self.bins
        return np.where(self.bins == PADDING_BIN, len(self.cuts), ids)

    @cached_property
    def _float32_cuts(self) -> np.ndarray:
        """The thresholds rounded down, so that a float32 compares with them as with the exact ones."""
        cuts = self.cuts.astype(np.float32)
        return np.where(cuts > self.cuts, np.nextafter(cuts, np.float32(-np.inf)), cuts)

    @cached_property
    def _vectors(self) -> np.ndarray:
        """The leaf values ready to sum, as [groups, outputs of a group, trees times leaves]."""
        return self.leaves.astype(np.float32).astype(float).reshape(len(self.bins), -1, self.leaves[0].size)

    @_unbuffered()
    def _replay(self, values: np.ndarray) -> np.ndarray:
        rows, (groups, splits, trees) = values.shape[1], self.bins.shape
        moves = np.zeros((len(self.cuts) + 1, -(-rows // 64) * 8), np.uint8)
        categorical = set(self.categorical.tolist())
        for column, (start, stop) in enumerate(itertools.pairwise(self.starts.tolist())):
            if stop > start:
                compare = np.not_equal if column in categorical else np.greater
                is_moved = compare(values[column], self._float32_cuts[start:stop, None])
                moves[start:stop, : -(-rows // 8)] = np.packbits(is_moved, 1)
        step = max(1, BITSET_BYTES // ((splits + 1) * moves.shape[1]))
        blocks = [
            (group, start, min(trees, start + step))
            for group in range(groups)
            for start in range(0, trees, step)
        ]
        each = map_in_threads if self.leaves[..., 0].size * rows >= MIN_THREADED_WORK else map
        sums = list(each(lambda block: self._sum_block(moves.view(np.uint64), *block), blocks))
        return (
            np.reshape(sums, (groups, len(blocks) // groups, len(sums[0]), -1))
            .sum(1)
            .reshape(len(self.leaves), -1)
            .T[:rows]
        )

    @_unbuffered()
    def _sum_block(self, moves: np.ndarray, group: int, start: int, stop: int) -> np.ndarray:
        """Return the sum of some trees as [outputs, rows], from a bitset of the rows that each cut moves."""
        cut_ids, trees, words = self._cut_ids[group, :, start:stop], stop - start, moves.shape[1]
        leaves = 1 + np.flatnonzero(np.r_[True, (cut_ids < len(self.cuts)).any(1)])[-1]
        members = np.empty((leaves, trees, words), np.uint64)
        members[0], by_leaf = ~np.uint64(0), members.reshape(-1, words)
        parents = self.parents[group, :, start:stop].astype(np.intp) * trees + np.arange(trees)
        for parent, cut, moved in zip(parents, cut_ids, members[1:], strict=False):
            staying = by_leaf.take(parent, 0)
            np.bitwise_and(staying, moves.take(cut, 0), out=moved)
            by_leaf[parent] = np.bitwise_xor(staying, moved, out=staying)
        # Folding the leaves in half again and again gives the bits of each row's leaf id, the highest first.
        bits = []
        while len(members) > 1:
            members, upper = np.split(members, [1 << (len(members) - 1).bit_length() - 1])
            bits.append(np.bitwise_or.reduce(upper).view(np.uint8))
            members[: len(upper)] |= upper
        sums, step = np.zeros((self._vectors.shape[1], 64 * words)), max(1, LEAF_IDS // (64 * words))
        for first in range(0, trees, step):
            offsets = (
                np.arange(start + first, min(stop, start + first + step))[:, None] * self.leaves.shape[2]
            )
            ids = np.zeros((len(offsets), 64 * words), np.min_scalar_type(leaves - 1))
            for bit in bits:
                ids += ids
                ids |= np.unpackbits(bit[first : first + step], 1)
            indices = ids.astype(np.intp)
            indices += offsets
            for total, values in zip(sums, self._vectors[group], strict=True):
                total += values.take(indices).sum(0)
        return sums

    @cached_property
    def _links(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The trees as linked nodes: each tree's root, and each node's cut and two children.

        The splits are numbered first, and then the leaves, which are their own children.
        """
        groups, splits, trees = self.bins.shape
        count, tree_ids = self.bins.size, np.arange(groups * trees, dtype=np.int32)
        # Going back in time, `nodes` holds what has grown from each leaf.
        nodes = count + np.arange(groups * trees * (splits + 1), dtype=np.int32)
        children = np.arange(count + len(nodes), dtype=np.int32).repeat(2).reshape(-1, 2)
        cut_ids, parents = (
            part.transpose(1, 0, 2).reshape(splits, groups * trees) for part in (self._cut_ids, self.parents)
        )
        roots = tree_ids * (splits + 1)
        for split in reversed(range(splits)):
            real = tree_ids[cut_ids[split] < len(self.cuts)]
            ids, parent = split * len(tree_ids) + real, roots[real] + parents[split, real]
            children[ids, 0], children[ids, 1] = nodes[parent], nodes[roots[real] + split + 1]
            nodes[parent] = ids
        return nodes[roots], np.pad(cut_ids.ravel(), (0, len(nodes))), children.ravel()

    @cached_property
    def _cut_columns(self) -> tuple[np.ndarray, np.ndarray]:
        """The number of cuts of each column, and the indices of the cuts that are categories."""
        counts = np.diff(self.starts)
        return counts, np.flatnonzero(np.isin(np.arange(len(counts)), self.categorical).repeat(counts))

    def _walk(self, values: np.ndarray) -> np.ndarray:
        (roots, cut_ids, children), (counts, categories) = self._links, self._cut_columns
        sums, groups = np.empty((values.shape[1], len(self.leaves))), len(self.bins)
        for row, total in zip(values.T, sums, strict=True):
            tested, nodes = row.repeat(counts), roots
            moves = tested > self._float32_cuts
            moves[categories] = tested[categories] != self._float32_cuts[categories]
            while nodes.min() < self.bins.size:
                for _ in range(4):
                    nodes = children.take(nodes + nodes + moves.take(cut_ids.take(nodes)))
            ids = (nodes - self.bins.size).reshape(groups, -1) % self.leaves[0].size
            total[:] = self._vectors[np.arange(groups)[:, None], :, ids].sum(1).ravel()
        return sums
