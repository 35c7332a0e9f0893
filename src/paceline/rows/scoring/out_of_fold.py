"""The predictions on held-out rows that are kept in memory, and the run's file of them."""

import numpy as np
import safetensors.numpy

from paceline.rows.columns.base import PERIODS, UNITS, Dense
from paceline.rows.columns.preprocessor import Layout
from paceline.rows.scoring.evaluator import Predicted

HELD_ROWS = 50_000
HELD_SCORES = 4_000_000
"""Weights, calibration and the report's details come from so many rows. The scores always count every row."""


def most_held(layout: Layout) -> int:
    return max(500, min(HELD_ROWS, HELD_SCORES // sum(codec.width() for codec in layout.heads.values())))


def of_heads(predicted: Predicted, layout: Layout, rows: np.ndarray | slice = slice(None)) -> Predicted:
    """Without the inputs, which would take far more memory."""

    def only(arrays: Dense) -> Dense:
        return {
            key: own[rows]
            for key, own in arrays.items()
            if key in ("rows", UNITS, PERIODS) or key.rpartition("/")[0] in layout.heads
        }

    return Predicted(only(predicted.batch), only(predicted.outputs))


def joined(parts: list[Predicted], layout: Layout) -> Predicted:
    def join(key: str, arrays: list[np.ndarray]) -> np.ndarray:
        if len({array.shape[1:] for array in arrays}) > 1:
            name, _, part = key.rpartition("/")
            width, fill = max(array.shape[1] for array in arrays), layout.heads[name].padding.get(part, 0)
            arrays = [np.pad(a, ((0, 0), (0, width - a.shape[1])), constant_values=fill) for a in arrays]
        return np.concatenate(arrays)

    return Predicted(
        {key: join(key, [part.batch[key] for part in parts]) for key in parts[0].batch},
        {key: join(key, [part.outputs[key] for part in parts]) for key in parts[0].outputs},
    )


class Reservoir:
    """A fair sample of the predictions on a file of unknown length."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._share, self._random = layout, 1.0, np.random.default_rng(0)
        self._parts: list[Predicted] = []

    def add(self, predicted: Predicted) -> None:
        assert predicted.piece
        rows = predicted.piece.start + predicted.batch["rows"]
        predicted = Predicted(predicted.batch | {"rows": rows}, predicted.outputs)
        self._parts.append(self._drawn(predicted, self._share))
        if sum(len(part.batch["rows"]) for part in self._parts) > most_held(self._layout):
            self._parts, self._share = [self._drawn(self.sample(), 0.5)], self._share / 2

    def sample(self) -> Predicted:
        return joined(self._parts, self._layout)

    def _drawn(self, predicted: Predicted, share: float) -> Predicted:
        return of_heads(predicted, self._layout, self._random.random(len(predicted.batch["rows"])) < share)


def held_out_file(predicted: Predicted) -> bytes:
    """The rows' numbers, the heads' labels, and every member's outputs."""
    arrays = {f"batch/{name}": own for name, own in predicted.batch.items() if own.dtype != object}
    arrays |= {f"outputs/{name}": own for name, own in predicted.outputs.items()}
    return safetensors.numpy.save({name: np.ascontiguousarray(own) for name, own in arrays.items()})
