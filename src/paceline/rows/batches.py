"""Batches of encoded rows."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from paceline import seeds
from paceline.data.ragged import Ragged

POOL_BATCHES = 16
DRAWS = 12

Collate = Callable[[np.ndarray], dict[str, np.ndarray]]


class RowBatches:
    """In the rows' own order. Each batch has its rows' numbers under `rows`."""

    def __init__(self, collate: Collate, rows: np.ndarray, size: int) -> None:
        self._collate, self._rows, self._size = collate, rows, size

    def __len__(self) -> int:
        return -(-len(self._rows) // self._size)

    def batch(self, epoch: int, index: int) -> dict[str, np.ndarray]:
        rows = self._rows[index * self._size : (index + 1) * self._size].astype(np.int64)
        return self._collate(rows) | {"rows": rows}


class TrainingBatches:
    def __init__(
        self,
        collate: Collate,
        rows: np.ndarray,
        size: int,
        seed: int,
        *,
        shuffle: bool,
        grouped_by: Ragged | None,
        augmented: Sequence[str],
        describe: Callable[[list[int]], str],
    ) -> None:
        """With `grouped_by`, a batch holds rows of about one length, so that little of it is padding."""
        self._collate, self._rows, self._size, self._seed = collate, rows, size, seed
        self._shuffle, self._grouped_by, self._augmented, self._describe = (
            shuffle,
            grouped_by,
            augmented,
            describe,
        )
        self._order = functools.lru_cache(1)(self._make_order)

    def __len__(self) -> int:
        return -(-len(self._rows) // self._size)

    def batch(self, epoch: int, index: int) -> dict[str, np.ndarray]:
        rows = self._rows_of(epoch, index)
        batch = {
            name: array
            for name, array in self._collate(rows).items()
            if not name.endswith(("_text", "/ids", "/values"))
        }
        for name in [name for name in batch if name.endswith("/labelled")]:
            # With these weights, the mean over all rows is the head's mean over its labelled rows, however
            # the batch is sliced afterwards.
            labelled = batch.pop(name)
            batch[name.removesuffix("labelled") + "share"] = labelled * np.float32(
                len(rows) / max(1, labelled.sum())
            )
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
            offsets, span = self._grouped_by.offsets, POOL_BATCHES * self._size
            for start in range(0, whole, span):
                pool = order[start : min(whole, start + span)]
                batches = pool[np.argsort(offsets[pool + 1] - offsets[pool], kind="stable")].reshape(
                    -1, self._size
                )
                pool[:] = random.permutation(batches).reshape(-1)
        return order
