"""The recurrent network in NumPy, for writing one token at a time. Its plain twin is `nn/language.py`.

A small network's step costs less than torch's calls do, and a whole text less than torch's import.
"""

import functools
from typing import Any

import numpy as np
import safetensors.numpy

from paceline.config.language import Recurrent
from paceline.nn import PROJECTION_SCALE
from paceline.run.saved import WEIGHTS, SavedModel

LARGEST_BYTES = 40_000_000
"""Beyond this, a step is bound by memory, which torch's threads read faster."""
REMEMBERED_TOKENS = 2048


def can_write(saved: SavedModel) -> bool:
    config = saved.config()
    is_small = WEIGHTS in saved.files and len(saved.files[WEIGHTS]) <= LARGEST_BYTES
    is_recurrent = config.language is not None and isinstance(config.language.model, Recurrent)
    return is_small and is_recurrent and config.machine.device in ("auto", "cpu")


class NumpyLanguage:
    """It reads one row, and gives no features."""

    def __init__(self, saved: SavedModel) -> None:
        stored = safetensors.numpy.load(saved.files[WEIGHTS])
        self._own = own = {name.removeprefix("network."): array for name, array in stored.items()}
        kinds = ("input_weight", "hidden_weight", "bias", "hidden_bias")
        count = sum(name.endswith(".input_weight") for name in own)
        self._layers: list[list[Any]] = [
            [own.get(f"layers.{i}.{kind}") for kind in kinds] for i in range(count)
        ]
        self._output = own.get("output.weight", own["embedding.weight"])
        self._first_input = functools.lru_cache(REMEMBERED_TOKENS)(self._input_of)

    def foresee(self, tokens: np.ndarray, state: Any) -> tuple[np.ndarray, np.ndarray, Any]:
        features = np.empty((tokens.shape[1], self._output.shape[1]), np.float32)
        for time, token in enumerate(tokens[0].tolist()):
            features[time], state = self._read(token, state)
        scores = features @ self._output.T
        scores += self._own["bias"]
        scores -= scores.max(1, keepdims=True)
        chances = np.exp(scores, out=scores)
        chances /= chances.sum(1, keepdims=True)
        return chances[None], np.empty((*tokens.shape, 0)), state

    def pick(self, tokens: np.ndarray, targets: np.ndarray, state: Any) -> tuple[np.ndarray, np.ndarray, Any]:
        chances, features, state = self.foresee(tokens, state)
        return np.log(np.take_along_axis(chances, targets[..., None], 2)[..., 0].clip(1e-45)), features, state

    def _input_of(self, token: int) -> np.ndarray:
        of_input, _, bias, _ = self._layers[0]
        return of_input @ self._normalized(self._own["embedding.weight"][token], "input_norm") + bias

    def _read(self, token: int, state: Any) -> tuple[np.ndarray, Any]:
        ends: list[tuple[np.ndarray, np.ndarray]] = []
        for i, (of_input, of_hidden, bias, hidden_bias) in enumerate(self._layers):
            width = of_hidden.shape[1]
            hidden, cell = state[i] if state else np.zeros((2, width), np.float32)
            given = of_input @ ends[-1][0] + bias if i else self._first_input(token)
            if hidden_bias is None:
                hidden, cell = _lstm((given + of_hidden @ hidden).reshape(4, width), cell)
            else:
                carried = of_hidden @ hidden + hidden_bias
                hidden = _gru(given.reshape(3, width), carried.reshape(3, width), hidden)
            ends.append((hidden, cell))
        if "projection.weight" in self._own:
            return self._own["projection.weight"] @ self._normalized(
                hidden, "output_norm"
            ) * PROJECTION_SCALE, ends
        return hidden, ends

    def _normalized(self, x: np.ndarray, name: str) -> np.ndarray:
        if f"{name}.weight" not in self._own:
            return x
        x = x - float(x.sum()) / len(x)
        return (
            x * (float(x @ x) / len(x) + 1e-5) ** -0.5 * self._own[f"{name}.weight"]
            + self._own[f"{name}.bias"]
        )


def _lstm(gates: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    admit, keep, _, show = _sigmoid(gates)
    cell = keep * cell + admit * np.tanh(gates[2])
    return show * np.tanh(cell), cell


def _gru(given: np.ndarray, carried: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    reset, keep = _sigmoid(given[:2] + carried[:2])
    new = np.tanh(given[2] + reset * carried[2])
    return new + keep * (hidden - new)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 * np.tanh(0.5 * x) + 0.5
