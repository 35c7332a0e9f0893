"""A number as an input."""

import dataclasses
import math
import re
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

import numpy as np
import pyarrow as pa

from paceline.config.inputs import NumberInput
from paceline.data.cache import Arrays
from paceline.data.cells import arrow
from paceline.data.cells.numbers import LARGEST, NumberFormat
from paceline.data.privacy import MIN_SHARED_ROWS
from paceline.rows.columns.base import BadValue, Dense, Input, InputKind, JsonSchema, Observed, Probe
from paceline.rows.columns.inputs.integer_categories import Codes
from paceline.rows.columns.inputs.knots import fit_knots, rounded_range
from paceline.rows.columns.inputs.table_defaults import table_defaults
from paceline.rows.columns.row_chunk import Cells, Reading

MAX_SCORE = 8.0
HORIZON = 0.25
"""Of the training times' range. A trend is followed so far beyond it, as validation tried, and then held."""
FAR = 0.25
"""Of a column's range. A value further outside it gets a remark."""
_PLAIN = re.compile(r"-?[0-9]{1,15}(\.[0-9]{1,20})?")
"""Forms send numbers as text, and reading one cell as a column is read costs more than predicting its row."""


class Scale(TypedDict):
    knots: list[float]
    ranks: list[float]
    mean: float
    spread: float
    highest: NotRequired[float]


@dataclass
class Numbers(Input):
    """Each number becomes its rank among the training values, a standard score, and whether it is missing."""

    kind, block = "number", "numbers"
    format: dict[str, Any]
    scales: list[Scale]
    """One for each feature of the column."""

    @classmethod
    def fit(cls, cells: Cells, spelling: Any, **fields: Any) -> "Numbers":
        codec = cls(dataclasses.asdict(spelling), [], **fields).scaled_to(cells)
        if cells.name == cells.reading.data.time:
            times, scale = codec.features(cells)[0], codec.scales[0]
            if len(times := times[~np.isnan(times)]):
                horizon = (times.max() + HORIZON * np.ptp(times) - scale["mean"]) / scale["spread"]
                scale["highest"] = scale["mean"] + math.ceil(100 * horizon) / 100 * scale["spread"]
        return codec

    def scaled_to(self, cells: Cells) -> "Numbers":
        scales = [_fit_scale(values[~np.isnan(values)]) for values in self.features(cells)]
        return dataclasses.replace(self, scales=scales)

    def features(self, cells: Cells) -> list[np.ndarray]:
        are_flags = bool(self.scales) and self.scales[0]["knots"] == [0, 1]
        return [cells.numbers(NumberFormat(**self.format), are_flags)]

    def block_width(self) -> int:
        return len(self.scales)

    def encode(self, cells: Cells) -> Arrays:
        encoded = np.empty((len(cells), len(self.scales), 3), np.float32)
        for i, (values, scale) in enumerate(zip(self.features(cells), self.scales, strict=True)):
            if not i and not self.neighbours():
                self._note_far(cells, values)
            missing, values = np.isnan(values), np.minimum(values, scale.get("highest", np.inf))
            encoded[:, i, 0] = np.where(missing, 0.5, np.interp(values, scale["knots"], scale["ranks"]))
            encoded[:, i, 1] = np.where(
                missing, 0, ((values - scale["mean"]) / scale["spread"]).clip(-MAX_SCORE, MAX_SCORE)
            )
            encoded[:, i, 2] = missing
        return {"numbers": encoded}

    def _note_far(self, cells: Cells, values: np.ndarray) -> None:
        """Remark on values that are far outside the training range, or of a sign that it lacks."""
        scale = self.scales[0]
        low, high = scale["knots"][0], scale["knots"][-1]
        if low == high:
            return
        margin = FAR * (high - low)
        is_far = (values < low - margin) | (values > scale.get("highest", high + margin))
        if is_number := self.kind != "date":
            is_far |= ((values < 0) & (low >= 0)) | ((values > 0) & (high <= 0))
        if is_far.any():
            shown = "{:,.10g} to {:,.10g}".format(*rounded_range(low, high))
            remark = f"is far outside training's range of {shown if is_number else 'dates'}"
            cells.note_rows(is_far, remark, is_routine=True)

    def probe(self, probe: Probe) -> Dense:
        return {"numbers": probe.floats(len(self.scales), 3)}

    def plainly(self, cells: Cells) -> list[str] | None:
        return ["" if math.isnan(value) else f"{value:.12g}" for value in self.features(cells)[0].tolist()]

    def made_up(self) -> str | None:
        middle = self.middle()
        return f"{middle:.0f}" if abs(middle) >= 100 else f"{middle:.3g}"

    def middle(self) -> float:
        knots = self.scales[0]["knots"]
        return knots[min(len(knots) - 1, int(np.searchsorted(self.scales[0]["ranks"], 0.5)))]

    def json_schema(self) -> JsonSchema:
        return {"type": ["number", "string", "null"], "description": 'A number, or a text such as "$1,200".'}

    def from_json(self, name: str, values: list[Any], reading: Reading) -> list[Any]:
        """A JSON number has no decimal mark to doubt, and says nothing about the texts beside it."""
        if not self.format.get("clock") and (reading.data.read.decimal or self.format["decimal"]) == ".":
            values = [float(v) if isinstance(v, str) and _PLAIN.fullmatch(v) else v for v in values]
        plain = [isinstance(value, int | float) and abs(value) <= LARGEST for value in values]
        others = [None if is_plain else value for value, is_plain in zip(values, plain, strict=True)]
        if all(value is None for value in others):
            return [None if value is None else float(value) for value in values]
        cells = Cells(name, arrow.strings(super().from_json(name, others, reading)), reading)
        parsed = [None if math.isnan(number) else number for number in self.features(cells)[0].tolist()]
        for row, fault in cells.faults.items():
            raise BadValue.of(row, fault)
        return [float(v) if is_plain else own for v, is_plain, own in zip(values, plain, parsed, strict=True)]

    def json_array(self, values: list[Any]) -> pa.Array:
        return arrow.numbers(values, np.float64)


def _fit_scale(values: np.ndarray) -> Scale:
    knots, ranks = fit_knots(values)
    # A few values, or the few that differ from a constant, could be worked out from exact moments.
    summarised = values if len(values) >= MIN_SHARED_ROWS else knots
    mean, std = float(summarised.mean()), float(summarised.std()) or 1.0
    digits = 2 - math.floor(math.log10(std))
    return {
        "knots": knots.tolist(),
        "ranks": ranks.tolist(),
        "mean": round(mean, digits),
        "spread": round(std, digits),
    }


def _fit(settings: NumberInput, seen: Observed) -> list[Input]:
    cells, spelling = seen.cells, seen.profile.number_format
    return [Numbers.fit(cells, spelling), *([Codes.fit(cells, spelling)] if settings.codes else [])]


KIND = InputKind((Numbers, Codes), _fit, table_defaults)
