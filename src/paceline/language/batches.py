"""A language model's training batches, as a function of the step."""

import numpy as np

from paceline import seeds
from paceline.arrays import UNSLICED
from paceline.data.windows import TokenWindows

SAMPLING_POWER = 0.75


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
