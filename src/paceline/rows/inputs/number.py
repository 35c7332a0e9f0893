"""Numbers, dates and vectors as inputs."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from paceline.data.cache import Arrays
from paceline.data.cells.dates import DateFormat, detect_date_format, parse_dates
from paceline.data.cells.numbers import NumberFormat, detect_number_format, parse_numbers
from paceline.errors import PacelineError
from paceline.rows.column import Cells, Codec
from paceline.rows.inputs.tensors import as_tensors

KNOTS = 256
MAX_SCORE = 8.0
DAY = 86_400.0


def read_numbers(cells: Cells, usual: dict[str, Any]) -> np.ndarray:
    """NaN where missing. `usual` is the training file's format, for when this file leaves it open."""
    data, formats = cells.reading.data, cells.reading.formats
    spelling = formats.get(cells.name) or detect_number_format(
        cells.array, data.read, NumberFormat(**usual), data.missing
    )
    if spelling != NumberFormat(**usual):
        formats[cells.name] = spelling
    values, bad = parse_numbers(cells.array, spelling, data.missing)
    cells.reject_values(bad | np.isinf(values), "a finite number")
    return np.where(np.isinf(values), np.nan, values)


@dataclass
class Numbers(Codec):
    """Each number becomes its rank among the training values, a standard score, and whether it is missing."""

    kind, block = "number", "numbers"
    format: dict[str, Any]
    scales: list[dict[str, Any]]
    """One for each feature of the column."""

    @classmethod
    def fit(cls, cells: Cells, spelling: Any) -> "Numbers":
        codec = cls(dataclasses.asdict(spelling), [])
        codec.scales = [_fit_scale(values[~np.isnan(values)]) for values in codec.features(cells)]
        return codec

    def features(self, cells: Cells) -> list[np.ndarray]:
        return [read_numbers(cells, self.format)]

    def encode(self, cells: Cells) -> Arrays:
        encoded = np.empty((len(cells), len(self.scales), 3), np.float32)
        for i, (values, scale) in enumerate(zip(self.features(cells), self.scales, strict=True)):
            missing = np.isnan(values)
            encoded[:, i, 0] = np.where(missing, 0.5, np.interp(values, scale["knots"], scale["ranks"]))
            encoded[:, i, 1] = np.where(
                missing, 0, ((values - scale["mean"]) / scale["spread"]).clip(-MAX_SCORE, MAX_SCORE)
            )
            encoded[:, i, 2] = missing
        return {"numbers": encoded}


@dataclass
class Dates(Numbers):
    kind = "date"

    def features(self, cells: Cells) -> list[np.ndarray]:
        data, formats = cells.reading.data, cells.reading.formats
        usual = DateFormat(**self.format)
        spelling = formats.get(cells.name) or detect_date_format(cells.array, data.read, usual, data.missing)
        if spelling != usual:
            formats[cells.name] = spelling
        seconds, bad = parse_dates(cells.array, spelling, data.missing)
        cells.reject_values(bad, "a date")
        days = np.floor(seconds / DAY)
        return [seconds, np.floor(days % 365.2425), (days + 3) % 7, seconds % DAY]


@dataclass
class Vectors(Codec):
    kind = "vector"
    means: np.ndarray
    spreads: np.ndarray

    @staticmethod
    def fit(cells: Cells) -> "Vectors":
        rows = [row.reshape(-1) for row in as_tensors(cells) if row is not None and row.size]
        if not rows:
            raise PacelineError(f'Column "{cells.name}" holds no list of numbers. Give it another type.')
        usual = np.bincount([len(row) for row in rows]).argmax()
        matrix = np.ma.masked_invalid(np.array([row for row in rows if len(row) == usual], np.float32))
        spreads = matrix.std(0, dtype=np.float64).filled(0)
        # A place that barely varies, such as a corner pixel, must not be blown up.
        floor = 0.1 * np.median(spreads) or 0.1 * spreads.mean() or 1.0
        return Vectors(matrix.mean(0, dtype=np.float64).filled(0), spreads.clip(floor))

    def encode(self, cells: Cells) -> Arrays:
        matrix = np.full((len(cells), len(self.means)), np.nan)
        for row, values in enumerate(as_tensors(cells)):
            if values is not None and values.size == len(self.means):
                matrix[row] = values.reshape(-1)
            elif values is not None and values.size:
                cells.reject(
                    row, f"holds {values.size} numbers, and the model needs {len(self.means)}. Mend it."
                )
        scores = np.nan_to_num((matrix - self.means) / self.spreads).clip(-MAX_SCORE, MAX_SCORE)
        return {"vector": scores.astype(np.float32)}


def _fit_scale(values: np.ndarray) -> dict[str, Any]:
    distinct, counts = np.unique(values if len(values) else [0.0], return_counts=True)
    # By the root of its count, a value that most rows have still leaves most of the range to the others.
    weights = np.sqrt(counts)
    ranks = np.cumsum(weights) - weights / 2
    ranks = (ranks - ranks[0]) / ((ranks[-1] - ranks[0]) or 1)
    kept = (
        np.unique(ranks.searchsorted(np.linspace(0, ranks[-1], KNOTS)))
        if len(distinct) > KNOTS
        else slice(None)
    )
    return {
        "knots": distinct[kept].tolist(),
        "ranks": ranks[kept].tolist(),
        "mean": float(values.mean()) if len(values) else 0.0,
        "spread": float(values.std()) or 1.0 if len(values) else 1.0,
    }
