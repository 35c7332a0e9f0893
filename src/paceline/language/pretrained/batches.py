"""Batches of text windows in random order, so that a short fine-tuning sees all parts of the text."""

import functools

import numpy as np

from paceline import seeds
from paceline.errors import PacelineError


class ShuffledWindows:
    """Shuffled windows of tokens. Each begins with `start_token`, as each context does in scoring."""

    def __init__(self, ids: np.ndarray, start_token: int, batch_size: int, window: int, seed: int) -> None:
        if len(ids) < batch_size * window:
            raise PacelineError(
                f"{len(ids):,} tokens are too few for one batch of {batch_size} windows of {window}. "
                "Use a smaller batch size or window, or more text."
            )
        self._ids, self._start_token, self._batch_size, self._window, self._seed = (
            ids,
            start_token,
            batch_size,
            window,
            seed,
        )
        self._starts = functools.lru_cache(1)(self._make_starts)

    def __len__(self) -> int:
        return len(self._ids) // self._window // self._batch_size

    def batch(self, epoch: int, index: int) -> dict[str, np.ndarray]:
        starts = self._starts(epoch)[index]
        targets = self._ids[starts[:, None] + np.arange(self._window)].astype(np.int64)
        return {
            "tokens": np.c_[np.full(self._batch_size, self._start_token), targets[:, :-1]],
            "targets": targets,
        }

    def name_rows(self, epoch: int, index: int, rows: list[int]) -> str:
        """Describe where some rows of a batch are in the text, for an error message."""
        return f"the windows from tokens {(self._starts(epoch)[index][rows] + 1).tolist()[:10]}"

    def _make_starts(self, epoch: int) -> np.ndarray:
        """Return an epoch's window starts as [batches, rows], shuffled and with a random offset."""
        rng, (count, remainder) = (
            seeds.generator(self._seed, "windows", epoch),
            divmod(len(self._ids), self._window),
        )
        starts = rng.integers(remainder + 1) + self._window * rng.permutation(count)
        return starts[: len(self) * self._batch_size].reshape(-1, self._batch_size)
