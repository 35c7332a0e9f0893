"""A stream of token ids, cut into windows for truncated backpropagation."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from paceline import seeds
from paceline.arrays import UNSLICED
from paceline.errors import PacelineError

SAMPLING_POWER = 0.75


class TokenWindows:
    def __init__(self, ids: np.ndarray, batch_size: int, window: int) -> None:
        length = len(ids) // batch_size
        if length <= window:
            raise PacelineError(
                f"{len(ids):,} tokens are too few for one batch: {batch_size} streams with a window of "
                f"{window} need {batch_size * (window + 1):,}. Use a smaller batch size or window, or more "
                "text."
            )
        self._streams = ids[: batch_size * length].reshape(batch_size, length)
        self.window = window

    def __len__(self) -> int:
        return (self._streams.shape[1] - 1) // self.window

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return (self.batch(0, index) for index in range(len(self)))

    def batch(self, epoch: int, index: int) -> tuple[np.ndarray, np.ndarray]:
        span = self.span(index)
        return span[:, :-1].copy(), span[:, 1:].copy()

    def span(self, index: int) -> np.ndarray:
        """A window with the token that follows it."""
        if not 0 <= index < len(self):
            raise IndexError(f"There is no window {index} among {len(self)}.")
        return np.asarray(self._streams[:, index * self.window : (index + 1) * self.window + 1], np.int64)


def token_windows(ids: Any, batch_size: int, window: int) -> TokenWindows:
    """Pairs `x, y` of shape [batch_size, window], with `y` one token ahead of `x`.

    The stream is cut into `batch_size` rows of equal length, and each pair goes on where the last one ended.
    """
    ids = np.asarray(ids)
    if ids.ndim != 1 or (len(ids) and ids.dtype.kind not in "iu"):
        raise PacelineError(
            f"token_windows needs a flat sequence of whole numbers, but got {ids.dtype} of shape "
            f"{list(ids.shape)}. Turn the tokens into ids first."
        )
    for name, value in (("batch_size", batch_size), ("window", window)):
        if not isinstance(value, int | np.integer) or value < 1:
            raise PacelineError(f"token_windows: {name} is {value!r}. Give a whole number of 1 or more.")
    return TokenWindows(ids, batch_size, window)


class LanguageBatches:
    """Windows for the language task, each with the words that its softmax covers if that is sampled."""

    def __init__(
        self, windows: TokenWindows, counts: np.ndarray, sampled_words: int | None, seed: int
    ) -> None:
        self._windows, self._seed = windows, seed
        self._draw_chances: np.ndarray | None = None
        if sampled_words:
            weights = (counts + 1) ** SAMPLING_POWER
            self._draw_chances = np.minimum(1, sampled_words * weights / weights.sum())
            absent = (1 - counts / counts.sum()) ** windows.span(0).size
            # Dividing by each word's chance of being in the set makes its sum an estimate of the whole sum.
            self._log_chances = np.log1p(-absent * (1 - self._draw_chances)).astype(np.float32)

    def __len__(self) -> int:
        return len(self._windows)

    def batch(self, epoch: int, index: int) -> dict[str, np.ndarray | dict[str, np.ndarray]]:
        span, extra = self._windows.span(index), {}
        if self._draw_chances is not None:
            draws = seeds.generator(self._seed, "words", epoch, index).random(len(self._draw_chances))
            chosen = draws < self._draw_chances
            chosen[span] = True
            words = np.flatnonzero(chosen)
            span = (np.cumsum(chosen) - 1)[span]
            extra = {UNSLICED: {"words": words, "log_chances": self._log_chances[words]}}
        return {"tokens": span[:, :-1], "targets": span[:, 1:], **extra}

    def name_rows(self, epoch: int, index: int, rows: list[int]) -> str:
        start = index * self._windows.window
        return f"tokens {start + 1:,} to {start + self._windows.window:,} of streams {rows[:10]}"
