"""Training batches of encoded rows."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from paceline import seeds
from paceline.data.cache import Arrays
from paceline.rows.columns.base import Dense
from paceline.rows.columns.preprocessor import Preprocessor

POOL_BATCHES = 16
DRAWS = 12


@dataclass
class TrainingBatches:
    """The training batches of each epoch, which depend only on the seed, the epoch and the index."""

    preprocessor: Preprocessor
    arrays: Arrays
    rows: np.ndarray
    size: int
    seed: int
    shuffle: bool
    augmented: Sequence[str]
    describe: Callable[[list[int]], str]
    parts: np.ndarray | None = None
    """The fold id of each row of the table, if the network is cross-validated."""

    def __post_init__(self) -> None:
        self._collate = self.preprocessor.collator(self.arrays)
        self._grouped_by = self.preprocessor.bucketing_array(self.arrays)
        self._order = functools.lru_cache(1)(self._make_order)

    def __len__(self) -> int:
        return -(-len(self.rows) // self.size)

    def batch(self, epoch: int, index: int) -> Dense:
        """Return one batch, with each head's per-row loss weights under `HEAD/share`."""
        rows = self._batch_rows(epoch, index)
        batch = self._collate(rows)
        for name, head in self.preprocessor.heads.items():
            for part in head.scoring_parts:
                del batch[f"{name}/{part}"]
            # With these weights, the mean over all rows is the head's mean over its labelled rows, however
            # the batch is sliced afterwards.
            labelled = batch.pop(f"{name}/labelled")
            batch[f"{name}/share"] = labelled * np.float32(len(rows) / max(1, labelled.sum()))
            if (weights := batch.pop(f"{name}/weights", None)) is not None:
                batch[f"{name}/share"] *= weights.astype(np.float32)
        if self.parts is not None:
            batch["parts"] = self.parts[rows].astype(np.int64)
        for name in self.augmented:
            rng = seeds.generator(self.seed, f"augment {name}", epoch, index)
            batch[f"{name}/draws"] = rng.random((len(rows), DRAWS), np.float32)
        return batch

    def name_rows(self, epoch: int, index: int, rows: list[int]) -> str:
        """Describe where up to five rows of a batch are in the file, for an error message."""
        return self.describe(sorted(self._batch_rows(epoch, index)[rows].tolist())[:5])

    def _batch_rows(self, epoch: int, index: int) -> np.ndarray:
        return self._order(epoch)[index * self.size : (index + 1) * self.size].astype(np.int64)

    def _make_order(self, epoch: int) -> np.ndarray:
        """Return an epoch's row order, shuffled and bucketed by length where that saves padding."""
        if not self.shuffle:
            return self.rows
        rng = seeds.generator(self.seed, "order", epoch)
        order = rng.permutation(self.rows)
        rows_in_full_batches = len(order) // self.size * self.size
        if self._grouped_by is not None and rows_in_full_batches >= 8 * self.size:
            # A batch holds rows of about one length, so that little of it is padding.
            offsets, span = self._grouped_by.offsets, POOL_BATCHES * self.size
            for start in range(0, rows_in_full_batches, span):
                pool = order[start : min(rows_in_full_batches, start + span)]
                by_length = pool[np.argsort(offsets[pool + 1] - offsets[pool], kind="stable")]
                pool[:] = rng.permutation(by_length.reshape(-1, self.size)).reshape(-1)
        return order
