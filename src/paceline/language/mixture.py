"""Interpolation of a network's probabilities with an n-gram model and a cache of recent tokens."""

from dataclasses import dataclass, replace

import numpy as np

from paceline.config.user_config import Values
from paceline.language.kneser_ney import KneserNey
from paceline.language.recency_cache import RecencyCache

DEFAULT_NGRAM_WEIGHT = 0.25


@dataclass(frozen=True)
class Mixture:
    """The n-gram model and the recency cache that a network is interpolated with, and their weights."""

    ngrams: KneserNey
    shares: np.ndarray
    """These are the n-grams' interpolation weights, by the length of the longest known context."""
    recall: RecencyCache | None = None

    @staticmethod
    def of(ngrams: KneserNey, recent: int | None, fitted: Values) -> "Mixture":
        """Build a mixture with the weights in `fitted`, or defaults. `recent` is the cache size in tokens."""
        ngram_weights = np.array(fitted.get("ngram_shares") or [DEFAULT_NGRAM_WEIGHT] * ngrams.order)
        unigrams, cache_weights = ngrams.tables["unigrams"], fitted.get("recall_weights")
        return Mixture(
            ngrams, ngram_weights, RecencyCache.of(recent, unigrams, cache_weights) if recent else None
        )

    @property
    def reach(self) -> int:
        """The number of tokens of context that the mixture needs before a token that it scores."""
        return max(self.ngrams.order, self.recall.window + 1 if self.recall else 0)

    def stored(self) -> Values:
        """Return the fitted weights in the form that is saved with the model."""
        cache_values = {"recall_weights": self.recall.weights.tolist()} if self.recall else {}
        return {"ngram_shares": self.shares.tolist()} | cache_values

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
        return replace(self, shares=weights, recall=self.recall and self.recall.fitted(mixed, tokens))

    def mix(self, log_probs: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """Return the interpolated log-probabilities of the final tokens of `tokens`, given the network's."""
        count = len(log_probs)
        context = tokens[-count - self.ngrams.order :]
        ngram_probs, depths = (part[len(part) - count :] for part in self.ngrams.probabilities(context))
        weights = self.shares[depths]
        probs = (1 - weights) * np.exp(log_probs.astype(np.float64)) + weights * ngram_probs
        return np.log(self.recall.mix(probs, tokens) if self.recall else probs)

    def mix_into(self, probs: np.ndarray, tokens: np.ndarray) -> None:
        """Interpolate in place the network's next-token distributions after the final tokens of `tokens`."""
        count, scales = len(probs), np.ones(len(probs))
        if self.recall:
            recent, boosts = self.recall.recent_boosts(tokens, count)
            scales /= 1 + boosts.sum(1)
            boosts = (boosts * scales[:, None]).astype(probs.dtype)
        known_contexts = self.ngrams.contexts_after(tokens[-count - self.ngrams.order :], count)
        for i, (row, contexts, scale) in enumerate(zip(probs, known_contexts, scales.tolist(), strict=True)):
            weight = self.shares.item(len(contexts))
            row *= scale * (1 - weight)
            self.ngrams.add_to(row, contexts, scale * weight)
            if self.recall:
                np.add.at(row, recent[i], boosts[i])
