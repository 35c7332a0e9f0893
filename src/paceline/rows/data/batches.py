"""Training batches of encoded rows."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from paceline import seeds
from paceline.data.cache import Arrays
from paceline.rows.columns.base import Dense
from paceline.rows.columns.preprocessor import Layout

POOL_BATCHES = 16
DRAWS = 12


class TrainingBatches:
    def __init__(
        self,
        layout: Layout,
        arrays: Arrays,
        rows: np.ndarray,
        size: int,
        seed: int,
        *,
        shuffle: bool,
        augmented: Sequence[str],
        describe: Callable[[list[int]], str],
        parts: np.ndarray | None = None,
    ) -> None:
        self._rows, self._size, self._seed, self._shuffle = rows, size, seed, shuffle
        self._heads, self._augmented, self._describe = layout.heads, augmented, describe
        self._parts = parts
        self._collate, self._grouped_by = layout.collator(arrays), layout.grouped_by(arrays)
        self._order = functools.lru_cache(1)(self._make_order)

    def __len__(self) -> int:
        return -(-len(self._rows) // self._size)

    def batch(self, epoch: int, index: int) -> Dense:
        rows = self._rows_of(epoch, index)
        batch = self._collate(rows)
        for name, head in self._heads.items():
            for part in head.scoring_parts:
                del batch[f"{name}/{part}"]
            # With these weights, the mean over all rows is the head's mean over its labelled rows, however
            # the batch is sliced afterwards.
            labelled = batch.pop(f"{name}/labelled")
            batch[f"{name}/share"] = labelled * np.float32(len(rows) / max(1, labelled.sum()))
            if (weights := batch.pop(f"{name}/weights", None)) is not None:
                batch[f"{name}/share"] *= weights.astype(np.float32)
        if self._parts is not None:
            batch["parts"] = self._parts[rows].astype(np.int64)
        for name in self._augmented:
            random = seeds.generator(self._seed, f"augment {name}", epoch, index)
            batch[f"{name}/draws"] = random.random((len(rows), DRAWS), np.float32)
        return batch

    def name_rows(self, epoch: int, index: int, rows: list[int]) -> str:
        return self._describe(sorted(self._rows_of(epoch, index)[rows].tolist())[:5])

    def _rows_of(self, epoch: int, index: int) -> np.ndarray:
        return self._order(epoch)[index * self._size : (index + 1) * self._size].astype(np.int64)

    def _make_order(self, epoch: int) -> np.ndarray:
        if not self._shuffle:
            return self._rows
        random = seeds.generator(self._seed, "order", epoch)
        order = random.permutation(self._rows)
        whole = len(order) // self._size * self._size
        if self._grouped_by is not None and whole >= 8 * self._size:
            # A batch holds rows of about one length, so that little of it is padding.
            offsets, span = self._grouped_by.offsets, POOL_BATCHES * self._size
            for start in range(0, whole, span):
                pool = order[start : min(whole, start + span)]
                batches = pool[np.argsort(offsets[pool + 1] - offsets[pool], kind="stable")].reshape(
                    -1, self._size
                )
                pool[:] = random.permutation(batches).reshape(-1)
        return order
