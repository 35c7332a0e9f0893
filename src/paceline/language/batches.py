"""A language model's training batches, which depend only on the epoch and the step."""

import functools

import numpy as np

from paceline import seeds
from paceline.arrays import UNSLICED
from paceline.data.array_batches import TokenWindows
from paceline.errors import PacelineError

SAMPLING_POWER = 0.75


class LanguageBatches:
    """Windows of tokens, each with the words that its sampled softmax covers, if one is used."""

    def __init__(
        self, windows: TokenWindows, counts: np.ndarray, sampled_words: int | None, seed: int
    ) -> None:
        self._windows, self._seed = windows, seed
        self._sampling_probs: np.ndarray | None = None
        if sampled_words:
            weights = (counts + 1) ** SAMPLING_POWER
            self._sampling_probs = np.minimum(1, sampled_words * weights / weights.sum())
            absent_probs = (1 - counts / counts.sum()) ** windows.span(0).size
            # Dividing by each word's inclusion probability makes the sample's sum estimate the full sum.
            self._log_inclusion_probs = np.log1p(-absent_probs * (1 - self._sampling_probs)).astype(
                np.float32
            )

    def __len__(self) -> int:
        return len(self._windows)

    def batch(self, epoch: int, index: int) -> dict[str, np.ndarray | dict[str, np.ndarray]]:
        """Return a window's tokens and targets. With a sampled softmax, they index the sampled words."""
        span, extra = self._windows.span(index), {}
        if self._sampling_probs is not None:
            draws = seeds.generator(self._seed, "words", epoch, index).random(len(self._sampling_probs))
            chosen = draws < self._sampling_probs
            chosen[span] = True
            words = np.flatnonzero(chosen)
            span = (np.cumsum(chosen) - 1)[span]
            extra = {UNSLICED: {"words": words, "log_inclusion_probs": self._log_inclusion_probs[words]}}
        return {"tokens": span[:, :-1], "targets": span[:, 1:], **extra}

    def name_rows(self, epoch: int, index: int, rows: list[int]) -> str:
        """Describe where some rows of a batch are in the text, for an error message."""
        start = index * self._windows.window
        return f"tokens {start + 1:,} to {start + self._windows.window:,} of streams {rows[:10]}"


class ShuffledWindows:
    """Windows of tokens in random order, so that a short fine-tuning sees all parts of the text.

    Each begins with `start_token`, as each context does in scoring.
    """

    def __init__(self, ids: np.ndarray, start_token: int, batch_size: int, window: int, seed: int) -> None:
        if len(ids) < batch_size * window:
            raise PacelineError(
                f"{len(ids):,} tokens are too few for one batch of {batch_size} windows of {window}. "
                "Use a smaller batch size or window, or more text."
            )
        self._ids, self._start_token, self._seed = ids, start_token, seed
        self._batch_size, self._window = batch_size, window
        self._starts = functools.lru_cache(1)(self._make_starts)

    def __len__(self) -> int:
        return len(self._ids) // self._window // self._batch_size

    def batch(self, epoch: int, index: int) -> dict[str, np.ndarray]:
        starts = self._starts(epoch)[index]
        targets = self._ids[starts[:, None] + np.arange(self._window)].astype(np.int64)
        tokens = np.c_[np.full(self._batch_size, self._start_token), targets[:, :-1]]
        return {"tokens": tokens, "targets": targets}

    def name_rows(self, epoch: int, index: int, rows: list[int]) -> str:
        """Describe where some rows of a batch are in the text, for an error message."""
        return f"the windows from tokens {(self._starts(epoch)[index][rows] + 1).tolist()[:10]}"

    def _make_starts(self, epoch: int) -> np.ndarray:
        """Return an epoch's window starts as [batches, rows], shuffled and with a random offset."""
        rng = seeds.generator(self._seed, "windows", epoch)
        count, remainder = divmod(len(self._ids), self._window)
        starts = rng.integers(remainder + 1) + self._window * rng.permutation(count)
        return starts[: len(self) * self._batch_size].reshape(-1, self._batch_size)
