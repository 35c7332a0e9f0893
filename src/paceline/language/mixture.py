"""What is mixed with a network's chances: n-grams of the training text, and the text's own recent tokens."""

from dataclasses import dataclass, replace

import numpy as np

from paceline.config.user_config import Values
from paceline.language.kneser_ney import KneserNey
from paceline.language.recency_cache import Recall

UNFITTED_NGRAM_SHARE = 0.25


@dataclass(frozen=True)
class Mixture:
    ngrams: KneserNey
    shares: np.ndarray
    """The n-grams' share of the chance, by the length of the longest context that they know."""
    recall: Recall | None = None

    @staticmethod
    def of(ngrams: KneserNey, recent: int | None, fitted: Values) -> "Mixture":
        shares = np.array(fitted.get("ngram_shares") or [UNFITTED_NGRAM_SHARE] * ngrams.order)
        unigrams, weights = ngrams.tables["unigrams"], fitted.get("recall_weights")
        return Mixture(ngrams, shares, Recall.of(recent, unigrams, weights) if recent else None)

    @property
    def reach(self) -> int:
        """The tokens that it needs before one that it scores."""
        return max(self.ngrams.order, self.recall.window + 1 if self.recall else 0)

    def stored(self) -> Values:
        recalled = {"recall_weights": self.recall.weights.tolist()} if self.recall else {}
        return {"ngram_shares": self.shares.tolist()} | recalled

    def fitted(self, log_chances: np.ndarray, tokens: np.ndarray) -> "Mixture":
        """By expectation maximisation, with a weak prior for depths that are rarely seen."""
        (counted, depths), order = self.ngrams.probabilities(tokens), self.ngrams.order
        chances = np.exp(log_chances.astype(np.float64))
        shares, totals = np.full(order, UNFITTED_NGRAM_SHARE), np.bincount(depths, minlength=order)
        for _ in range(20):
            own = shares[depths] * counted
            credit = np.bincount(depths, own / (mixed := own + (1 - shares[depths]) * chances), order)
            shares = (credit + 4 * UNFITTED_NGRAM_SHARE) / (totals + 4)
        return replace(self, shares=shares, recall=self.recall and self.recall.fitted(mixed, tokens))

    def mix(self, log_chances: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """`log_chances` are the network's, for the last of the `tokens`."""
        count = len(log_chances)
        near = tokens[-count - self.ngrams.order :]
        counted, depths = (part[len(part) - count :] for part in self.ngrams.probabilities(near))
        shares = self.shares[depths]
        chances = (1 - shares) * np.exp(log_chances.astype(np.float64)) + shares * counted
        return np.log(self.recall.mix(chances, tokens) if self.recall else chances)

    def mix_into(self, chances: np.ndarray, tokens: np.ndarray) -> None:
        """Changes in place the network's chances of all words after each of the last `tokens`."""
        count, scales = len(chances), np.ones(len(chances))
        if self.recall:
            recent, added = self.recall.additions(tokens, count)
            scales /= 1 + added.sum(1)
            added = (added * scales[:, None]).astype(chances.dtype)
        known = self.ngrams.contexts_after(tokens[-count - self.ngrams.order :], count)
        for i, (row, contexts, scale) in enumerate(zip(chances, known, scales.tolist(), strict=True)):
            share = self.shares.item(len(contexts))
            row *= scale * (1 - share)
            self.ngrams.add_to(row, contexts, scale * share)
            if self.recall:
                np.add.at(row, recent[i], added[i])
