"""The numeric input."""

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
from paceline.rows.columns.base import BadValue, ColumnSample, Dense, Input, InputKind, JsonSchema, Probe
from paceline.rows.columns.inputs.integer_categories import IntegerCategories
from paceline.rows.columns.inputs.knots import fit_knots, rounded_range
from paceline.rows.columns.inputs.table_defaults import table_defaults
from paceline.rows.columns.row_chunk import Cells, ReadContext

MAX_SCORE = 8.0
"""The magnitude at which z-scores are clipped."""
HORIZON = 0.25
"""How far a trend is extrapolated, as a share of the training times' range. Validation tests that far."""
FAR = 0.25
"""How far outside a column's training range a value gets a warning, as a share of that range."""
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,15}(\.[0-9]{1,20})?")
"""A number sent as text, as forms do. The full column parser would cost more than predicting its row."""


class Scale(TypedDict):
    """One feature's quantile transform (`knots` to `ranks`) and standardisation (`spread` is the std).

    Values are capped at `highest`, which only the time column has.
    """

    knots: list[float]
    ranks: list[float]
    mean: float
    spread: float
    highest: NotRequired[float]


@dataclass
class Numbers(Input):
    """The codec that turns a number into a quantile rank, a z-score and a missing flag."""

    kind, block = "number", "numbers"
    format: dict[str, Any]
    scales: list[Scale]
    """The fitted scale of each feature that is derived from the column."""

    @classmethod
    def fit(cls, cells: Cells, number_format: Any, **fields: Any) -> "Numbers":
        codec = cls(dataclasses.asdict(number_format), [], **fields).fit_scales(cells)
        if cells.name == cells.reading.data.time:
            times, scale = codec.features(cells)[0], codec.scales[0]
            if len(times := times[~np.isnan(times)]):
                horizon = (times.max() + HORIZON * np.ptp(times) - scale["mean"]) / scale["spread"]
                scale["highest"] = scale["mean"] + math.ceil(100 * horizon) / 100 * scale["spread"]
        return codec

    def fit_scales(self, cells: Cells) -> "Numbers":
        """Return a copy with its `scales` fitted on the cells."""
        scales = [_fit_scale(values[~np.isnan(values)]) for values in self.features(cells)]
        return dataclasses.replace(self, scales=scales)

    def features(self, cells: Cells) -> list[np.ndarray]:
        """Return the unscaled numeric features that are derived from the column, with NaN where missing."""
        are_flags = bool(self.scales) and self.scales[0]["knots"] == [0, 1]
        return [cells.numbers(NumberFormat(**self.format), are_flags)]

    def block_width(self) -> int:
        return len(self.scales)

    def encode(self, cells: Cells) -> Arrays:
        encoded = np.empty((len(cells), len(self.scales), 3), np.float32)
        for i, (values, scale) in enumerate(zip(self.features(cells), self.scales, strict=True)):
            if not i and not self.neighbours():
                self._warn_out_of_range(cells, values)
            missing, values = np.isnan(values), np.minimum(values, scale.get("highest", np.inf))
            encoded[:, i, 0] = np.where(missing, 0.5, np.interp(values, scale["knots"], scale["ranks"]))
            encoded[:, i, 1] = np.where(
                missing, 0, ((values - scale["mean"]) / scale["spread"]).clip(-MAX_SCORE, MAX_SCORE)
            )
            encoded[:, i, 2] = missing
        return {"numbers": encoded}

    def _warn_out_of_range(self, cells: Cells, values: np.ndarray) -> None:
        """Warn of values that are far outside the training range, or of a sign that it lacks."""
        scale = self.scales[0]
        low, high = scale["knots"][0], scale["knots"][-1]
        if low == high:
            return
        margin = FAR * (high - low)
        is_far = (values < low - margin) | (values > scale.get("highest", high + margin))
        if is_number := self.kind != "date":
            is_far |= ((values < 0) & (low >= 0)) | ((values > 0) & (high <= 0))
        if is_far.any():
            range_text = "{:,.10g} to {:,.10g}".format(*rounded_range(low, high))
            message = f"is far outside training's range of {range_text if is_number else 'dates'}"
            cells.note_rows(is_far, message, is_routine=True)

    def probe(self, probe: Probe) -> Dense:
        return {"numbers": probe.floats(len(self.scales), 3)}

    def canonical_strings(self, cells: Cells) -> list[str] | None:
        return ["" if math.isnan(value) else f"{value:.12g}" for value in self.features(cells)[0].tolist()]

    def typical_value(self) -> str | None:
        median = self.approximate_median()
        return f"{median:.0f}" if abs(median) >= 100 else f"{median:.3g}"

    def approximate_median(self) -> float:
        """Return an approximate median of the training values."""
        knots = self.scales[0]["knots"]
        return knots[min(len(knots) - 1, int(np.searchsorted(self.scales[0]["ranks"], 0.5)))]

    def json_schema(self) -> JsonSchema:
        return {"type": ["number", "string", "null"], "description": 'A number, or a text such as "$1,200".'}

    def from_json(self, name: str, values: list[Any], reading: ReadContext) -> list[Any]:
        """Parse a request's values as floats. JSON numbers do not affect how its strings are parsed."""
        if not self.format.get("clock") and (reading.data.read.decimal or self.format["decimal"]) == ".":
            values = [float(v) if isinstance(v, str) and _PLAIN_NUMBER.fullmatch(v) else v for v in values]
        are_numbers = [isinstance(value, int | float) and abs(value) <= LARGEST for value in values]
        others = [None if is_number else value for value, is_number in zip(values, are_numbers, strict=True)]
        if all(value is None for value in others):
            return [None if value is None else float(value) for value in values]
        cells = Cells(name, arrow.strings(super().from_json(name, others, reading)), reading)
        parsed = [None if math.isnan(number) else number for number in self.features(cells)[0].tolist()]
        for row, fault in cells.faults.items():
            raise BadValue.of(row, fault)
        return [
            float(v) if is_number else number
            for v, is_number, number in zip(values, are_numbers, parsed, strict=True)
        ]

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


def _fit(settings: NumberInput, sample: ColumnSample) -> list[Input]:
    cells, number_format = sample.cells, sample.profile.number_format
    return [
        Numbers.fit(cells, number_format),
        *([IntegerCategories.fit(cells, number_format)] if settings.codes else []),
    ]


KIND = InputKind((Numbers, IntegerCategories), _fit, table_defaults)
