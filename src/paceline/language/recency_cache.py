"""A unigram and bigram cache model: a rare token or a pair that was just used is likely to recur.

Each recent token adds to its own probability in proportion to its rarity, and adds more if it followed the
token that is now the last. The probabilities are then renormalized.
"""

from dataclasses import dataclass, replace

import numpy as np

DEFAULT_CACHE_WEIGHTS = (0.05, 0.05)
PRIOR_TOKENS = 2.0


@dataclass(frozen=True)
class RecencyCache:
    """Boosts the probability of tokens and bigrams that occur in the last `window` tokens."""

    window: int
    idf: np.ndarray
    """Each token has an IDF-like weight, scaled so that those of a typical window sum to 1."""
    weights: np.ndarray
    """These weight the unigram and the bigram boosts."""

    @staticmethod
    def of(window: int, unigrams: np.ndarray, weights: list[float] | None) -> "RecencyCache":
        """Build a cache from training unigram probabilities, with default weights if none are given."""
        idf = -(np.log(unigrams.astype(np.float64)) ** 3)
        return RecencyCache(
            window, idf / (window * idf @ unigrams), np.array(weights or DEFAULT_CACHE_WEIGHTS)
        )

    def fitted(self, probs: np.ndarray, tokens: np.ndarray) -> "RecencyCache":
        """Return a copy with the weights that make the tokens most likely. The arguments are as for `mix`."""
        (hits, totals), weights = self._compute_boosts(tokens, len(probs)), np.array(DEFAULT_CACHE_WEIGHTS)
        for _ in range(15):
            expected_counts = weights * (hits @ (1 / (probs + weights @ hits))) + PRIOR_TOKENS
            weights = expected_counts / (
                totals @ (1 / (1 + weights @ totals)) + PRIOR_TOKENS / np.array(DEFAULT_CACHE_WEIGHTS)
            )
        return replace(self, weights=weights)

    def mix(self, probs: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """Return `probs`, which belong to the final tokens of `tokens`, with the cache's boost applied."""
        hits, totals = self._compute_boosts(tokens, len(probs))
        return (probs + self.weights @ hits) / (1 + self.weights @ totals)

    def recent_boosts(self, tokens: np.ndarray, last: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the recent tokens and their boosts after each of the `last` tokens, both [last, window]."""
        positions = np.arange(len(tokens) - last, len(tokens))[:, None] - np.arange(self.window)
        recent, previous = (tokens.take(indices, mode="clip") for indices in (positions, positions - 1))
        follows = (previous == recent[:, :1]) & (positions > 0)
        boosts = self.weights[0] * self.idf[recent] * (positions >= 0)
        return recent, boosts + follows * (self.weights[1] / (follows.sum(1, keepdims=True) + 1))

    def _compute_boosts(self, tokens: np.ndarray, last: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the unweighted unigram and bigram boosts at each of the `last` positions.

        The first array is for the actual token, and the second is the total over the vocabulary.
        """
        tokens, vocab_size = tokens.astype(np.int64), len(self.idf)
        previous, idf = np.r_[vocab_size, tokens[:-1]], self.idf[tokens]
        sums, positions = np.r_[0, idf.cumsum()], np.arange(len(tokens))
        context_counts = self._count_repeats(previous)
        hits = [
            self._count_repeats(tokens) * idf,
            self._count_repeats(previous * vocab_size + tokens) / (context_counts + 1),
        ]
        totals = [sums[:-1] - sums[(positions - self.window).clip(0)], context_counts / (context_counts + 1)]
        return np.stack(hits)[:, len(tokens) - last :], np.stack(totals)[:, len(tokens) - last :]

    def _count_repeats(self, keys: np.ndarray) -> np.ndarray:
        """Count how often each key occurs in the window before it."""
        order, counts = keys.argsort(kind="stable"), np.empty(len(keys), np.int64)
        groups = np.r_[0, (np.diff(keys[order]) > 0).cumsum()]
        spaced_positions = groups * (len(keys) + self.window) + order
        counts[order] = np.arange(len(keys)) - spaced_positions.searchsorted(spaced_positions - self.window)
        return counts
