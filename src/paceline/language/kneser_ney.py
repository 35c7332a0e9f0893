"""An interpolated, modified Kneser-Ney model of token ids (Chen and Goodman, 1998).

An n-gram is identified by its position among the sorted keys of its order, and its key is
(the position of its first n - 1 tokens) x (the vocabulary's size) + (its last token).
"""

import functools
from collections.abc import Iterator

import numpy as np

MAX_TOKENS = 10_000_000
"""Later tokens are not counted, since the tables grow with the text."""


class KneserNey:
    def __init__(self, tables: dict[str, np.ndarray]) -> None:
        self.tables, self._unigrams = tables, tables["unigrams"]
        self.order = 1 + sum(name.startswith("keys") for name in tables)

    @staticmethod
    def fit(tokens: np.ndarray, vocab_size: int, order: int) -> "KneserNey":
        """Count the n-grams up to `order`, and compute their discounted masses and backoff weights."""
        tokens = tokens[:MAX_TOKENS].astype(np.int64)
        keys, counts, positions = {1: np.arange(vocab_size)}, {}, tokens
        for n in range(2, order + 1):
            shorter = positions
            keys[n], positions = np.unique(shorter[:-1] * vocab_size + tokens[n - 1 :], return_inverse=True)
            # Below the top order, an n-gram counts once for each token that comes before it.
            suffixes = np.empty(len(keys[n]), np.int64)
            suffixes[positions] = shorter[1:]
            counts[n - 1] = np.bincount(suffixes, minlength=len(keys[n - 1]))
        counts[order] = np.bincount(positions, minlength=len(keys[order]))

        tables = {"unigrams": ((counts[1] + 0.5) / (counts[1] + 0.5).sum()).astype(np.float32)}
        for n in range(2, order + 1):
            contexts, discounts = keys[n] // vocab_size, _estimate_discounts(counts[n])
            totals = np.bincount(contexts, counts[n], len(keys[n - 1]))
            discounted_mass = np.bincount(contexts, discounts, len(keys[n - 1]))
            tables[f"keys{n}"] = keys[n]
            tables[f"masses{n}"] = ((counts[n] - discounts) / totals.clip(1)[contexts]).astype(np.float32)
            tables[f"backoffs{n}"] = np.where(totals > 0, discounted_mass / totals.clip(1), 1).astype(
                np.float32
            )
        return KneserNey(tables)

    def probabilities(self, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the probability of each token after the first, and its longest known context's length."""
        probs = self._unigrams[tokens[1:]].astype(np.float64)
        depths = np.zeros(len(probs), np.int64)
        for n, contexts, found in self._match_ngrams(tokens):
            known, seen = contexts[:-1] >= 0, found[1:] >= 0
            probs[known] *= self.tables[f"backoffs{n}"][contexts[:-1][known]]
            probs[seen] += self.tables[f"masses{n}"][found[1:][seen]]
            depths += known
        return probs, depths

    def contexts_after(self, tokens: np.ndarray, last: int) -> np.ndarray:
        """Return the positions of the contexts after each of the `last` tokens, as [order - 1, last].

        The shortest come first, and an unknown one is -1.
        """
        if last > 1:
            return np.stack([contexts[-last:] for _, contexts, _ in self._match_ngrams(tokens)])
        # Generation asks for one token at a time, which is faster without arrays.
        found = np.full((self.order - 1, 1), -1)
        for length in range(1, min(self.order - 1, len(tokens)) + 1):
            position, *later = tokens[-length:].tolist()
            for n, token in enumerate(later, 2):
                keys, query = self.tables[f"keys{n}"], position * len(self._unigrams) + token
                if (position := int(keys.searchsorted(query))) == len(keys) or keys[position] != query:
                    return found
            found[length - 1] = position
        return found

    def add_to(self, probs: np.ndarray, contexts: np.ndarray, weights: np.ndarray) -> None:
        """Add each row's weight times the next-token distribution after its contexts to `probs`, in place."""
        weights = weights.astype(probs.dtype)
        for positions, (starts, words, masses, backoffs) in zip(
            contexts[::-1], self._successor_tables[::-1], strict=True
        ):
            if len(probs) > 1:
                rows = np.flatnonzero(positions >= 0)
                stops = starts[positions[rows] + 1]
                counts = stops - starts[positions[rows]]
                entries = np.arange(counts.sum()) + (stops - counts.cumsum()).repeat(counts)
                cells = (rows * probs.shape[1]).repeat(counts) + words[entries]
                np.add.at(probs.reshape(-1), cells, weights[rows].repeat(counts) * masses[entries])
                weights[rows] *= backoffs[positions[rows]]
            elif (position := positions.item()) >= 0:  # one row's successors are a slice
                span = slice(*starts[position : position + 2].tolist())
                np.add.at(probs[0], words[span], weights * masses[span])
                weights *= backoffs[position]
        probs += weights[:, None] * self._unigrams

    @functools.cached_property
    def _successor_tables(self) -> list[tuple[np.ndarray, ...]]:
        """The lookup tables of each order: each context's offset, last words, masses and backoffs."""
        by_order: list[tuple[np.ndarray, ...]] = []
        for n in range(2, self.order + 1):
            contexts, words = np.divmod(self.tables[f"keys{n}"], len(self._unigrams))
            backoffs = self.tables[f"backoffs{n}"]
            starts = np.r_[0, np.bincount(contexts, minlength=len(backoffs)).cumsum()]
            by_order.append((starts, words, self.tables[f"masses{n}"], backoffs))
        return by_order

    def _match_ngrams(self, tokens: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield each order n, with the (n - 1)-gram and the n-gram that end at each token (-1 if unseen)."""
        contexts = tokens.astype(np.int64)
        for n in range(2, self.order + 1):
            keys, found = self.tables[f"keys{n}"], np.full(len(tokens), -1)
            if len(keys):
                query = contexts[:-1] * len(self._unigrams) + tokens[1:]
                position = keys.searchsorted(query).clip(max=len(keys) - 1)
                found[1:] = np.where(keys[position] == query, position, -1)
            yield n, contexts, found
            contexts = found


def _estimate_discounts(counts: np.ndarray) -> np.ndarray:
    """Return each n-gram's discount, estimated separately for counts of 1, 2, and 3 or more."""
    n = np.bincount(counts.clip(max=5), minlength=6).clip(1)
    scale = n[1] / (n[1] + 2 * n[2])
    by_count = [0.0] + [np.clip(k - (k + 1) * scale * n[k + 1] / n[k], 0.1, k - 0.02) for k in (1, 2, 3)]
    return np.array(by_count)[counts.clip(max=3)]
