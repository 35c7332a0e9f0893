"""Inference with an exported language network on ONNX Runtime, without torch."""

from typing import Any

import numpy as np

from paceline.language.stream import BackendOutput

TOKENS, LOG_PROBABILITIES, NEXT = "tokens", "log_probabilities", "next_"
"""These name the graph's input and output, and the prefix of each next-state output."""
_MAX_OUTPUT_ELEMENTS = 1 << 23


class OnnxLanguageBackend:
    """A `LanguageBackend` on ONNX Runtime. Its features are empty, since only the neural cache needs them."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self._widths = {port.name: port.shape[1] for port in session.get_inputs() if port.name != TOKENS}
        self._outputs = [LOG_PROBABILITIES, *(NEXT + name for name in self._widths)]
        self._vocab_size = session.get_outputs()[0].shape[2]

    def next_token_log_probs(self, tokens: np.ndarray, state: Any) -> BackendOutput:
        """Return log-probabilities [rows, time, vocabulary], empty features and the new state."""
        state = state or {name: np.zeros((len(tokens), n), np.float32) for name, n in self._widths.items()}
        feed = {TOKENS: np.ascontiguousarray(tokens, np.int64), **state}
        log_probs, *final_states = self._session.run(self._outputs, feed)
        return log_probs, np.empty((*tokens.shape, 0)), dict(zip(self._widths, final_states, strict=True))

    def next_token_probs(self, tokens: np.ndarray, state: Any) -> BackendOutput:
        """Return probabilities [rows, time, vocabulary], empty features and the new state."""
        log_probs, features, state = self.next_token_log_probs(tokens, state)
        return np.exp(log_probs, out=log_probs), features, state

    def score_targets(self, tokens: np.ndarray, targets: np.ndarray, state: Any) -> BackendOutput:
        """Return the targets' log-probabilities, empty features and the new state, in bounded memory."""
        target_log_probs = np.empty(tokens.shape, np.float32)
        window = max(1, _MAX_OUTPUT_ELEMENTS // (len(tokens) * self._vocab_size))
        for start in range(0, tokens.shape[1], window):
            span = np.s_[:, start : start + window]
            log_probs, _, state = self.next_token_log_probs(tokens[span], state)
            target_log_probs[span] = np.take_along_axis(log_probs, targets[span][..., None], 2)[..., 0]
        return target_log_probs, np.empty((*tokens.shape, 0)), state
