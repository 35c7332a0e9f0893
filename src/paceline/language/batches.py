"""A language model's training batches, which depend only on the epoch and the step."""

import numpy as np

from paceline import seeds
from paceline.arrays import UNSLICED
from paceline.data.windows import TokenWindows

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
            extra = {UNSLICED: {"words": words, "log_chances": self._log_inclusion_probs[words]}}
        return {"tokens": span[:, :-1], "targets": span[:, 1:], **extra}

    def name_rows(self, epoch: int, index: int, rows: list[int]) -> str:
        """Describe where some rows of a batch are in the text, for an error message."""
        start = index * self._windows.window
        return f"tokens {start + 1:,} to {start + self._windows.window:,} of streams {rows[:10]}"
