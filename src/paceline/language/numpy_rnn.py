"""The recurrent network in NumPy, for generating one token at a time. It mirrors `nn/language.py`.

A small network's step costs less than torch's call overhead, and a whole text less than importing torch.
"""

import functools
from typing import Any

import numpy as np
import safetensors.numpy

from paceline.config.language import Recurrent
from paceline.language.stream import BackendOutput
from paceline.nn import PROJECTION_SCALE
from paceline.run.saved import WEIGHTS, SavedModel

MAX_WEIGHT_BYTES = 40_000_000
"""Beyond this, a step is bound by memory, which torch's threads read faster."""
INPUT_CACHE_SIZE = 2048


def can_generate_in_numpy(saved: SavedModel) -> bool:
    """Return whether NumPy should generate the text, as it does for a small recurrent network on a CPU."""
    config = saved.config()
    is_small = WEIGHTS in saved.files and len(saved.files[WEIGHTS]) <= MAX_WEIGHT_BYTES
    is_recurrent = config.language is not None and isinstance(config.language.model, Recurrent)
    return is_small and is_recurrent and config.machine.device in ("auto", "cpu")


class NumpyLanguageBackend:
    """A `LanguageBackend` in NumPy. It takes one row at a time, and its features are empty."""

    def __init__(self, saved: SavedModel) -> None:
        stored = safetensors.numpy.load(saved.files[WEIGHTS])
        self._weights = weights = {name.removeprefix("network."): array for name, array in stored.items()}
        kinds = ("input_weight", "hidden_weight", "bias", "hidden_bias")
        num_layers = sum(name.endswith(".input_weight") for name in weights)
        self._layers: list[list[Any]] = [
            [weights.get(f"layers.{i}.{kind}") for kind in kinds] for i in range(num_layers)
        ]
        self._output = weights.get("output.weight", weights["embedding.weight"])
        self._project_input_cached = functools.lru_cache(INPUT_CACHE_SIZE)(self._project_input)

    def next_token_probs(self, tokens: np.ndarray, state: Any) -> BackendOutput:
        """Return probabilities [1, time, vocabulary], empty features and the new state."""
        features = np.empty((tokens.shape[1], self._output.shape[1]), np.float32)
        for time, token in enumerate(tokens[0].tolist()):
            features[time], state = self._step(token, state)
        logits = features @ self._output.T
        logits += self._weights["bias"]
        logits -= logits.max(1, keepdims=True)
        probs = np.exp(logits, out=logits)
        probs /= probs.sum(1, keepdims=True)
        return probs[None], np.empty((*tokens.shape, 0)), state

    def score_targets(self, tokens: np.ndarray, targets: np.ndarray, state: Any) -> BackendOutput:
        """Return the targets' log-probabilities [1, time], empty features and the new state."""
        probs, features, state = self.next_token_probs(tokens, state)
        return np.log(np.take_along_axis(probs, targets[..., None], 2)[..., 0].clip(1e-45)), features, state

    def _project_input(self, token: int) -> np.ndarray:
        """Return the first layer's input projection of a token, which does not depend on the state."""
        input_weight, _, bias, _ = self._layers[0]
        embedding = self._apply_layer_norm(self._weights["embedding.weight"][token], "input_norm")
        return input_weight @ embedding + bias

    def _step(self, token: int, state: Any) -> tuple[np.ndarray, Any]:
        """Run one token through all layers, and return the output features and the new state."""
        new_state: list[tuple[np.ndarray, np.ndarray]] = []
        for i, (input_weight, hidden_weight, bias, hidden_bias) in enumerate(self._layers):
            width = hidden_weight.shape[1]
            hidden, cell = state[i] if state else np.zeros((2, width), np.float32)
            input_term = input_weight @ new_state[-1][0] + bias if i else self._project_input_cached(token)
            if hidden_bias is None:
                hidden, cell = _step_lstm((input_term + hidden_weight @ hidden).reshape(4, width), cell)
            else:
                hidden_term = hidden_weight @ hidden + hidden_bias
                hidden = _step_gru(input_term.reshape(3, width), hidden_term.reshape(3, width), hidden)
            new_state.append((hidden, cell))
        if "projection.weight" in self._weights:
            normalized = self._apply_layer_norm(hidden, "output_norm")
            hidden = self._weights["projection.weight"] @ normalized * PROJECTION_SCALE
        return hidden, new_state

    def _apply_layer_norm(self, x: np.ndarray, name: str) -> np.ndarray:
        """Apply the layer normalization with this name, if the network has it."""
        if f"{name}.weight" not in self._weights:
            return x
        x = x - float(x.sum()) / len(x)
        x = x * (float(x @ x) / len(x) + 1e-5) ** -0.5
        return x * self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"]


def _step_lstm(gates: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return an LSTM's new hidden and cell states, from its gates' pre-activations."""
    input_gate, forget_gate, _, output_gate = _sigmoid(gates)
    cell = forget_gate * cell + input_gate * np.tanh(gates[2])
    return output_gate * np.tanh(cell), cell


def _step_gru(input_term: np.ndarray, hidden_term: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    """Return a GRU's new hidden state, from the projections of its input and of its previous state."""
    reset_gate, update_gate = _sigmoid(input_term[:2] + hidden_term[:2])
    candidate = np.tanh(input_term[2] + reset_gate * hidden_term[2])
    return candidate + update_gate * (hidden - candidate)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 * np.tanh(0.5 * x) + 0.5
