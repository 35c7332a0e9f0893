"""The vector input, whose cells are lists of numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from paceline.data.cache import Arrays
from paceline.data.cells.text import format_cell
from paceline.errors import PacelineError
from paceline.rows.columns.base import Dense, JsonSchema, Probe
from paceline.rows.columns.input_base import Input, InputKind
from paceline.rows.columns.inputs.number import MAX_SCORE
from paceline.rows.columns.inputs.table_defaults import table_defaults
from paceline.rows.columns.row_chunk import Cells, ReadContext


@dataclass
class Vectors(Input):
    """The codec that standardises each element of a fixed-length vector."""

    kind = "vector"
    means: np.ndarray
    spreads: np.ndarray
    """The standard deviation of each element."""

    @staticmethod
    def fit(cells: Cells) -> "Vectors":
        rows = [row.reshape(-1) for row in cells.tensors() if row is not None and row.size]
        if not rows:
            raise PacelineError(f'Column "{cells.name}" holds no list of numbers. Give it another type.')
        usual_length = np.bincount([len(row) for row in rows]).argmax()
        matrix = np.ma.masked_invalid(np.array([row for row in rows if len(row) == usual_length], np.float32))
        stds = matrix.std(0, dtype=np.float64).filled(0)
        # An element that barely varies, such as a corner pixel, must not be blown up.
        floor = 0.1 * np.median(stds) or 0.1 * stds.mean() or 1.0
        stds = stds.clip(floor)
        # The few values that differ from a constant could be worked out from exact moments.
        step = 10.0 ** (np.floor(np.log10(stds)) - 2)
        means = matrix.mean(0, dtype=np.float64).filled(0)
        return Vectors(np.round(means / step) * step, np.round(stds / step) * step)

    def encode(self, cells: Cells) -> Arrays:
        matrix = np.full((len(cells), len(self.means)), np.nan)
        for row, values in enumerate(cells.tensors()):
            if values is not None and values.size == len(self.means):
                matrix[row] = values.reshape(-1)
            elif values is not None and values.size:
                cells.reject(
                    row, f"holds {values.size} numbers, and the model needs {len(self.means)}. Fix it."
                )
        # To a model -0.0 is the mean, as 0 is, and by its sign the imputer knows that it is missing.
        z_scores = np.nan_to_num((matrix - self.means) / self.spreads, nan=-0.0).clip(-MAX_SCORE, MAX_SCORE)
        return {"vector": z_scores.astype(np.float32)}

    def probe(self, probe: Probe) -> Dense:
        return {"vector": 2 * probe.floats(len(self.means)) - 1}

    def model_features(self, batch: Dense) -> np.ndarray:
        return batch["vector"]

    def typical_value(self) -> str:
        return f"[{', '.join(f'{mean:.3g}' for mean in self.means)}]"

    def json_schema(self) -> JsonSchema:
        return {"type": ["array", "string", "null"], "description": f"A list of {len(self.means):,} numbers."}

    def from_json(self, name: str, values: list[Any], reading: ReadContext) -> list[Any]:
        return [format_cell(value) for value in values]


KIND = InputKind((Vectors,), lambda settings, seen: [Vectors.fit(seen.cells)], table_defaults)
