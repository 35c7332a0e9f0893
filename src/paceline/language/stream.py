"""Reading one stream of tokens with a language model, and mixing in what helps its network."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from paceline.language.mixture import Mixture

WINDOW = 512


class LanguageBackend(Protocol):
    """A network on some runtime. Tokens are [rows, time], and a state of None is the start."""

    def foresee(self, tokens: np.ndarray, state: Any) -> tuple[np.ndarray, np.ndarray, Any]:
        """Chances [rows, time, words], the features [rows, time, width], and the new state."""

    def pick(self, tokens: np.ndarray, targets: np.ndarray, state: Any) -> tuple[np.ndarray, np.ndarray, Any]:
        """The same, with the log-probabilities of the targets alone."""


class NeuralCache:
    """Grave, Joulin and Usunier's continuous cache: what followed similar states is likely to follow again.

    Similarity is the cosine, so that one sharpness suits networks of any scale.
    """

    SHARPNESS = 9.0

    def __init__(self, size: int, share: float) -> None:
        self.size, self.share = size, share
        self._keys: np.ndarray | None = None
        self._tokens = np.empty(0, np.int64)

    def attend(self, features: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each position's weights on the earlier ones, the tokens that followed those, and its own share."""
        queries = features / (np.linalg.norm(features, axis=1, keepdims=True) + 1e-12)
        keys = queries if self._keys is None else np.concatenate([self._keys, queries])
        tokens = np.concatenate([self._tokens, targets])
        age = len(self._tokens) + np.arange(len(targets))[:, None] - np.arange(len(tokens))
        weights = np.exp(self.SHARPNESS * (queries @ keys.T)) * ((age > 0) & (age <= self.size))
        totals = weights.sum(1, keepdims=True)
        self._keys, self._tokens = keys[-self.size :], tokens[-self.size :]
        return weights / totals.clip(1e-30), tokens, np.where(totals[:, 0] > 0, self.share, 0.0)


class Stream:
    def __init__(
        self, network: LanguageBackend, first: int, mixture: Mixture | None, cache: NeuralCache | None = None
    ) -> None:
        """`first` is the context in which the first token is predicted."""
        self._network, self._mixture, self._cache = network, mixture, cache
        self._state: Any = None
        self._history = np.array([first])

    def score(self, tokens: np.ndarray) -> np.ndarray:
        """The log-probability of each token, given all before it."""
        parts = [self._score(tokens[start : start + WINDOW]) for start in range(0, len(tokens), WINDOW)]
        return np.concatenate([np.empty(0), *parts])

    def foresee(self, tokens: np.ndarray) -> Callable[[], np.ndarray]:
        """Runs the network. The result mixes in the rest, in any thread but in the order of these calls.

        It gives the chances of all words in the place of each token, [tokens, words].
        """
        inputs, context = self._advance(tokens)
        chances, features, self._state = self._network.foresee(inputs, self._state)
        return functools.partial(self._mixed, chances[0], features[0], context)

    def next_chances(self) -> np.ndarray:
        """The chances of the next token, which must then be told to `accept`."""
        chances, _, self._state = self._network.foresee(self._history[None, -1:], self._state)
        if self._mixture:
            self._mixture.mix_into(chances[0], self._history)
        return chances[0, 0]

    def accept(self, token: int) -> None:
        self._advance(np.array([token]))

    def _mixed(self, chances: np.ndarray, features: np.ndarray, context: np.ndarray) -> np.ndarray:
        if self._mixture:
            self._mixture.mix_into(chances, context[:-1])
        if self._cache:
            weights, seen, shares = self._cache.attend(features, context[-len(chances) :])
            chances *= 1 - shares[:, None]
            for row, weight, share in zip(chances, weights, shares, strict=True):
                row += share * np.bincount(seen, weight, len(row))
        return chances

    def _score(self, tokens: np.ndarray) -> np.ndarray:
        inputs, context = self._advance(tokens)
        picked, features, self._state = self._network.pick(inputs, context[None, -len(tokens) :], self._state)
        log_chances = picked[0].astype(np.float64)
        if self._mixture:
            log_chances = self._mixture.mix(log_chances, context)
        if self._cache:
            weights, seen, shares = self._cache.attend(features[0], tokens)
            recalled = shares * (weights * (seen == tokens[:, None])).sum(1)
            with np.errstate(divide="ignore"):
                log_chances = np.logaddexp(log_chances + np.log1p(-shares), np.log(recalled))
        return log_chances

    def _advance(self, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The network's input for some tokens, and the tokens with what the n-grams need before them."""
        context = np.concatenate([self._history, tokens]).astype(np.int64)
        self._history = context[-self._mixture.reach :] if self._mixture else context[-1:]
        return context[None, -len(tokens) - 1 : -1], context


def score_in_streams(network: LanguageBackend, tokens: np.ndarray, streams: int) -> np.ndarray:
    """The network's log-probability of each token after the first. Each stream starts from a zero state."""
    count = len(tokens) - 1
    length = -(-count // streams)
    starts = np.arange(0, count, length)[:, None]
    scores, state = np.empty(count, np.float32), None
    window = max(32, WINDOW // len(starts))
    for offset in range(0, length, window):
        at = starts + np.arange(offset, min(length, offset + window))
        real, at = at < count, at.clip(max=count - 1)
        picked, _, state = network.pick(tokens[at].astype(np.int64), tokens[at + 1].astype(np.int64), state)
        scores[at[real]] = picked[real]
    return scores
