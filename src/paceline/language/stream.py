"""Scoring of a stream of tokens with a network, interpolated with n-grams and caches."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from paceline.language.mixture import Mixture

WINDOW = 512
BackendOutput = tuple[np.ndarray, np.ndarray, Any]


class LanguageBackend(Protocol):
    """A network on some runtime. Tokens are [rows, time], and a state of None starts a new text."""

    def next_token_probs(self, tokens: np.ndarray, state: Any) -> BackendOutput:
        """Return probabilities [rows, time, vocabulary], features [rows, time, width] and the new state."""

    def score_targets(self, tokens: np.ndarray, targets: np.ndarray, state: Any) -> BackendOutput:
        """Return the targets' log-probabilities [rows, time], the features and the new state."""


class NeuralCache:
    """Grave, Joulin and Usunier's continuous cache: what followed similar states is likely to follow again.

    It uses cosine similarity, so that one inverse temperature suits networks of any scale.
    """

    INVERSE_TEMPERATURE = 9.0

    def __init__(self, size: int, share: float) -> None:
        self.size, self.share = size, share
        self._keys: np.ndarray | None = None
        self._tokens = np.empty(0, np.int64)

    def attend(self, features: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Attend from each position to the earlier ones, then add these positions to the cache.

        Return the attention weights, the tokens that followed the cached states, and the cache's
        interpolation weight at each position.
        """
        queries = features / (np.linalg.norm(features, axis=1, keepdims=True) + 1e-12)
        keys = queries if self._keys is None else np.concatenate([self._keys, queries])
        tokens = np.concatenate([self._tokens, targets])
        age = len(self._tokens) + np.arange(len(targets))[:, None] - np.arange(len(tokens))
        weights = np.exp(self.INVERSE_TEMPERATURE * (queries @ keys.T)) * ((age > 0) & (age <= self.size))
        totals = weights.sum(1, keepdims=True)
        self._keys, self._tokens = keys[-self.size :], tokens[-self.size :]
        return weights / totals.clip(1e-30), tokens, np.where(totals[:, 0] > 0, self.share, 0.0)


class Stream:
    """Runs a language model through one text, keeping its hidden state and recent tokens between calls."""

    def __init__(
        self,
        network: LanguageBackend,
        start_token: int,
        mixture: Mixture | None,
        cache: NeuralCache | None = None,
    ) -> None:
        """`start_token` is the context in which the first token is predicted."""
        self._network, self._mixture, self._cache = network, mixture, cache
        self._state: Any = None
        self._history = np.array([start_token])

    def score(self, tokens: np.ndarray) -> np.ndarray:
        """Return the log-probability of each token, given all tokens before it."""
        chunks = [
            self._score_window(tokens[start : start + WINDOW]) for start in range(0, len(tokens), WINDOW)
        ]
        return np.concatenate([np.empty(0), *chunks])

    def next_token_probs(self, tokens: np.ndarray) -> Callable[[], np.ndarray]:
        """Run the network, and return a function that gives the interpolated probabilities.

        They are [tokens, vocabulary]. The functions may run in any thread, but must run in call order.
        """
        inputs, context = self._advance(tokens)
        probs, features, self._state = self._network.next_token_probs(inputs, self._state)
        return functools.partial(self._interpolate, probs[0], features[0], context)

    def predict_next(self) -> np.ndarray:
        """Return the next token's probabilities. The chosen token must then be passed to `accept`."""
        probs, _, self._state = self._network.next_token_probs(self._history[None, -1:], self._state)
        if self._mixture:
            self._mixture.mix_into(probs[0], self._history)
        return probs[0, 0]

    def accept(self, token: int) -> None:
        """Append a generated token to the history."""
        self._advance(np.array([token]))

    def _interpolate(self, probs: np.ndarray, features: np.ndarray, context: np.ndarray) -> np.ndarray:
        """Interpolate the network's probabilities with the n-grams and the neural cache, in place."""
        if self._mixture:
            self._mixture.mix_into(probs, context[:-1])
        if self._cache:
            attention, cached_tokens, cache_weights = self._cache.attend(features, context[-len(probs) :])
            probs *= 1 - cache_weights[:, None]
            for row, row_attention, cache_weight in zip(probs, attention, cache_weights, strict=True):
                row += cache_weight * np.bincount(cached_tokens, row_attention, len(row))
        return probs

    def _score_window(self, tokens: np.ndarray) -> np.ndarray:
        """Return the interpolated log-probabilities of one window of tokens."""
        inputs, context = self._advance(tokens)
        target_log_probs, features, self._state = self._network.score_targets(
            inputs, context[None, -len(tokens) :], self._state
        )
        log_probs = target_log_probs[0].astype(np.float64)
        if self._mixture:
            log_probs = self._mixture.mix(log_probs, context)
        if self._cache:
            attention, cached_tokens, cache_weights = self._cache.attend(features[0], tokens)
            cache_probs = cache_weights * (attention * (cached_tokens == tokens[:, None])).sum(1)
            with np.errstate(divide="ignore"):
                log_probs = np.logaddexp(log_probs + np.log1p(-cache_weights), np.log(cache_probs))
        return log_probs

    def _advance(self, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Add tokens to the history. Return the network's input, and the tokens with their n-gram context."""
        context = np.concatenate([self._history, tokens]).astype(np.int64)
        self._history = context[-self._mixture.context_length :] if self._mixture else context[-1:]
        return context[None, -len(tokens) - 1 : -1], context


def score_in_streams(network: LanguageBackend, tokens: np.ndarray, streams: int) -> np.ndarray:
    """Return the network's log-probability of each token after the first.

    The text is cut into `streams` parts that run as one batch, each from a zero state.
    """
    count = len(tokens) - 1
    length = -(-count // streams)
    starts = np.arange(0, count, length)[:, None]
    log_probs, state = np.empty(count, np.float32), None
    window = max(32, WINDOW // len(starts))
    for offset in range(0, length, window):
        positions = starts + np.arange(offset, min(length, offset + window))
        mask, positions = positions < count, positions.clip(max=count - 1)
        target_log_probs, _, state = network.score_targets(
            tokens[positions].astype(np.int64), tokens[positions + 1].astype(np.int64), state
        )
        log_probs[positions[mask]] = target_log_probs[mask]
    return log_probs
