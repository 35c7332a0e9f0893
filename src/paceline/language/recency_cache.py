"""A text repeats itself: a rare token that was just used is likely again, and so is a pair.

Each recent token adds to its own chance, by its rarity, and by more if it followed the token that is now
the last. The chances are then divided by their new sum.
"""

from dataclasses import dataclass, replace

import numpy as np

UNFITTED_WEIGHTS = (0.05, 0.05)
PRIOR_TOKENS = 2.0


@dataclass(frozen=True)
class Recall:
    window: int
    rarities: np.ndarray
    """Of each token. A usual window's add up to 1."""
    weights: np.ndarray
    """Of single tokens, and of pairs."""

    @staticmethod
    def of(window: int, unigrams: np.ndarray, weights: list[float] | None) -> "Recall":
        rarities = -(np.log(unigrams.astype(np.float64)) ** 3)
        return Recall(
            window, rarities / (window * rarities @ unigrams), np.array(weights or UNFITTED_WEIGHTS)
        )

    def fitted(self, chances: np.ndarray, tokens: np.ndarray) -> "Recall":
        """With the weights under which the tokens are likeliest. The arguments are as for `mix`."""
        (hits, totals), weights = self._evidence(tokens, len(chances)), np.array(UNFITTED_WEIGHTS)
        for _ in range(15):
            gained = weights * (hits @ (1 / (chances + weights @ hits))) + PRIOR_TOKENS
            weights = gained / (
                totals @ (1 / (1 + weights @ totals)) + PRIOR_TOKENS / np.array(UNFITTED_WEIGHTS)
            )
        return replace(self, weights=weights)

    def mix(self, chances: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """`chances` are those of the last of the `tokens`."""
        hits, totals = self._evidence(tokens, len(chances))
        return (chances + self.weights @ hits) / (1 + self.weights @ totals)

    def additions(self, tokens: np.ndarray, last: int) -> tuple[np.ndarray, np.ndarray]:
        """After each of the `last` tokens: the recent ones, and what each adds. Both are [last, window]."""
        places = np.arange(len(tokens) - last, len(tokens))[:, None] - np.arange(self.window)
        recent, before = (tokens.take(own, mode="clip") for own in (places, places - 1))
        follows = (before == recent[:, :1]) & (places > 0)
        added = self.weights[0] * self.rarities[recent] * (places >= 0)
        return recent, added + follows * (self.weights[1] / (follows.sum(1, keepdims=True) + 1))

    def _evidence(self, tokens: np.ndarray, last: int) -> tuple[np.ndarray, np.ndarray]:
        """What the two kinds add to each of the `last` tokens, and to all tokens in its place."""
        tokens, words = tokens.astype(np.int64), len(self.rarities)
        before, rarities = np.r_[words, tokens[:-1]], self.rarities[tokens]
        sums, places = np.r_[0, rarities.cumsum()], np.arange(len(tokens))
        alike = self._repeats(before)
        hits = [self._repeats(tokens) * rarities, self._repeats(before * words + tokens) / (alike + 1)]
        totals = [sums[:-1] - sums[(places - self.window).clip(0)], alike / (alike + 1)]
        return np.stack(hits)[:, len(tokens) - last :], np.stack(totals)[:, len(tokens) - last :]

    def _repeats(self, keys: np.ndarray) -> np.ndarray:
        """How often each key is in the window before it."""
        order, counts = keys.argsort(kind="stable"), np.empty(len(keys), np.int64)
        groups = np.r_[0, (np.diff(keys[order]) > 0).cumsum()]
        spread = groups * (len(keys) + self.window) + order
        counts[order] = np.arange(len(keys)) - spread.searchsorted(spread - self.window)
        return counts
