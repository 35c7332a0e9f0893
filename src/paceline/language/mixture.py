"""Interpolation of a network's probabilities with an n-gram model and a cache of recent tokens."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from paceline.config.user_config import Values
from paceline.language.kneser_ney import KneserNey

WINDOW_SCALES = (0.25, 1, 4)
"""A token counts for more the more recent it is, since it lies in more of these multiples of the window."""
DEFAULT_CACHE_WEIGHTS = (0.03, 0.04, 0.06, 0.03, 0.04, 0.04, 0.01, 0.02, 0.04)
PRIOR_TOKENS = 2.0
DEFAULT_NGRAM_WEIGHT = 0.25


@dataclass(frozen=True)
class RecencyCache:
    """Boosts the probability of the tokens, bigrams and trigrams that occur in a few recent windows.

    Each recent token adds to its own probability in proportion to its rarity, and adds more if it followed
    the one or two tokens that are now the last. The probabilities are then renormalized.
    """

    windows: tuple[int, ...]
    idf: np.ndarray
    """Each token has an IDF-like weight, scaled so that a typical token has 1."""
    weights: np.ndarray
    """These weight the unigram, the bigram and the trigram boost of each window in turn."""

    @staticmethod
    def of(window: int, unigrams: np.ndarray, weights: list[float] | None) -> "RecencyCache":
        """Build a cache from training unigram probabilities, with default weights if none are given."""
        idf = -(np.log(unigrams.astype(np.float64)) ** 3)
        windows = tuple(max(1, round(scale * window)) for scale in WINDOW_SCALES)
        if weights and len(weights) == 2:  # a model from before 0.3 has one window, and no trigrams
            windows, weights = (window,), [*weights, 0.0]
        return RecencyCache(windows, idf / (idf @ unigrams), np.array(weights or DEFAULT_CACHE_WEIGHTS))

    def fitted(self, probs: np.ndarray, tokens: np.ndarray) -> "RecencyCache":
        """Return a copy with the weights that make the tokens most likely. The arguments are as for `mix`."""
        (hits, totals), weights = self._compute_boosts(tokens, len(probs)), np.array(DEFAULT_CACHE_WEIGHTS)
        for _ in range(30):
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
        """Return the distinct recent tokens, and their boosts after each of the `last` tokens."""
        size = self.windows[-1]
        distinct, ids = np.unique(tokens[-last - size - 1 :], return_inverse=True)
        # The latest token comes first, and one more id stands for the time before the text.
        padded = np.concatenate([ids[::-1], np.full(size + 1, len(distinct))], dtype=np.int32)
        history, width = sliding_window_view(padded, size + 2)[last - 1 :: -1], len(distinct) + 1
        # From one position to the next, a token enters each window and another leaves it.
        changes, later = np.zeros((last, width)), np.arange(1, last)
        changes[0] = np.bincount(history[0, :size], self._token_weights_by_age, width)
        for window, weight in zip(self.windows, self.weights[::3], strict=True):
            changes[later, history[1:, 0]] += weight / window
            changes[later, history[1:, window]] -= weight / window
        boosts = changes.cumsum(0)[:, :-1] * self.idf[distinct]
        rows, ages = np.divmod(np.flatnonzero(history[:, 1:-1] == history[:, :1]), size)
        starts = last - 1 - rows
        followers, before_last = padded.take(starts + ages), padded.take(starts + 1)
        follows_two = (padded.take(starts + ages + 2) == before_last) & (before_last < len(distinct))
        # A match counts in the smallest window that holds it, and in every larger one.
        groups = rows * len(self.windows) + np.searchsorted(self.windows, np.arange(size), "right").take(ages)
        cells = rows * len(distinct) + followers
        for order, chosen in ((1, slice(None)), (2, np.flatnonzero(follows_two))):
            counts = (
                np.bincount(groups[chosen], minlength=last * len(self.windows)).reshape(last, -1).cumsum(1)
            )
            amounts = (self.weights[order::3] / (1 + counts))[:, ::-1].cumsum(1)[:, ::-1]
            np.add.at(boosts.reshape(-1), cells[chosen], amounts.take(groups[chosen]))
        return distinct, boosts

    @functools.cached_property
    def _token_weights_by_age(self) -> np.ndarray:
        return (np.arange(self.windows[-1])[:, None] < self.windows) @ (self.weights[::3] / self.windows)

    def _compute_boosts(self, tokens: np.ndarray, last: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the unweighted boosts at each of the `last` positions, in the order of `weights`.

        The first array is for the actual token, and the second is the total over the vocabulary.
        """
        tokens, base = tokens.astype(np.int64), len(self.idf) + 1
        one, idf = np.r_[base - 1, tokens[:-1]], self.idf[tokens]
        two = np.r_[base - 1, one[:-1]] * base + one
        windows, sums = np.array(self.windows)[:, None], np.r_[0, idf.cumsum()]
        hits = [self._count_repeats(tokens) * idf / windows]
        totals = [(sums[:-1] - sums[(np.arange(len(tokens)) - windows).clip(0)]) / windows]
        for contexts in (one, two):
            counts = self._count_repeats(contexts)
            hits.append(self._count_repeats(contexts * base + tokens) / (counts + 1))
            totals.append(counts / (counts + 1))
        stacked = np.array([hits, totals]).transpose(0, 2, 1, 3).reshape(2, -1, len(tokens))
        return stacked[0, :, len(tokens) - last :], stacked[1, :, len(tokens) - last :]

    def _count_repeats(self, keys: np.ndarray) -> np.ndarray:
        """Count how often each key occurs in each window before it, as [windows, keys]."""
        order, counts = keys.argsort(kind="stable"), np.empty((len(self.windows), len(keys)), np.int64)
        groups = np.r_[0, (np.diff(keys[order]) > 0).cumsum()]
        positions = groups * (len(keys) + self.windows[-1]) + order
        starts = positions.searchsorted(positions - np.array(self.windows)[:, None])
        counts[:, order] = np.arange(len(keys)) - starts
        return counts


@dataclass(frozen=True)
class Mixture:
    """The n-gram model and the recency cache that a network is interpolated with, and their weights."""

    ngrams: KneserNey
    ngram_weights: np.ndarray
    """These are the n-grams' interpolation weights, by the length of the longest known context."""
    cache: RecencyCache | None = None

    @staticmethod
    def of(ngrams: KneserNey, recent: int | None, fitted: Values) -> "Mixture":
        """Build a mixture with the weights in `fitted`, or defaults. `recent` is the cache size in tokens."""
        ngram_weights = np.array(fitted.get("ngram_shares") or [DEFAULT_NGRAM_WEIGHT] * ngrams.order)
        unigrams, cache_weights = ngrams.tables["unigrams"], fitted.get("recall_weights")
        return Mixture(
            ngrams, ngram_weights, RecencyCache.of(recent, unigrams, cache_weights) if recent else None
        )

    @property
    def context_length(self) -> int:
        """The number of tokens of context that the mixture needs before a token that it scores."""
        return max(self.ngrams.order, self.cache.windows[-1] + 2 if self.cache else 0)

    def stored(self) -> Values:
        """Return the fitted weights in the form that is saved with the model."""
        cache_values = {"recall_weights": self.cache.weights.tolist()} if self.cache else {}
        return {"ngram_shares": self.ngram_weights.tolist()} | cache_values

    def fitted(self, log_probs: np.ndarray, tokens: np.ndarray) -> "Mixture":
        """Return a copy with weights fitted by EM, under a weak prior for rarely seen context lengths."""
        (ngram_probs, depths), order = self.ngrams.probabilities(tokens), self.ngrams.order
        probs = np.exp(log_probs.astype(np.float64))
        weights, totals = np.full(order, DEFAULT_NGRAM_WEIGHT), np.bincount(depths, minlength=order)
        for _ in range(20):
            weighted = weights[depths] * ngram_probs
            responsibilities = np.bincount(
                depths, weighted / (mixed := weighted + (1 - weights[depths]) * probs), order
            )
            weights = (responsibilities + 4 * DEFAULT_NGRAM_WEIGHT) / (totals + 4)
        return replace(self, ngram_weights=weights, cache=self.cache and self.cache.fitted(mixed, tokens))

    def mix(self, log_probs: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """Return the interpolated log-probabilities of the final tokens of `tokens`, given the network's."""
        count = len(log_probs)
        context = tokens[-count - self.ngrams.order :]
        ngram_probs, depths = (part[len(part) - count :] for part in self.ngrams.probabilities(context))
        weights = self.ngram_weights[depths]
        probs = (1 - weights) * np.exp(log_probs.astype(np.float64)) + weights * ngram_probs
        return np.log(self.cache.mix(probs, tokens) if self.cache else probs)

    def mix_into(self, probs: np.ndarray, tokens: np.ndarray) -> None:
        """Interpolate in place the network's next-token distributions after the final tokens of `tokens`."""
        count, scales = len(probs), np.ones(len(probs))
        if self.cache:
            recent, boosts = self.cache.recent_boosts(tokens, count)
            scales /= 1 + boosts.sum(1)
            boosts = (boosts * scales[:, None]).astype(probs.dtype)
        contexts = self.ngrams.contexts_after(tokens[-count - self.ngrams.order :], count)
        weights = self.ngram_weights[(contexts >= 0).sum(0)]
        probs *= (scales * (1 - weights)).astype(probs.dtype)[:, None]
        self.ngrams.add_to(probs, contexts, scales * weights)
        if self.cache:
            probs[:, recent] += boosts
