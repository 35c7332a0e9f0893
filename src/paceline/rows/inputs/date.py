"""A date or time as an input."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from paceline.data.cells import arrow
from paceline.data.cells.dates import DateFormat
from paceline.rows.column import Input, InputKind, JsonSchema, Observed
from paceline.rows.inputs.number import Numbers
from paceline.rows.inputs.table_defaults import table_defaults
from paceline.rows.pieces import Cells, Reading

DAY = 86_400.0


@dataclass
class Dates(Numbers):
    """Four numbers: the moment, the day of the year, the weekday and the time of day."""

    kind = "date"

    def features(self, cells: Cells) -> list[np.ndarray]:
        seconds = cells.seconds(DateFormat(**self.format))
        days = np.floor(seconds / DAY)
        return [seconds, np.floor(days % 365.2425), (days + 3) % 7, seconds % DAY]

    def json_schema(self) -> JsonSchema:
        return {"type": ["string", "null"], "description": 'A date or time, such as "2024-03-31 14:00".'}

    def from_json(self, name: str, values: list[Any], reading: Reading) -> list[Any]:
        return self.parse_json(name, values, reading)

    def json_array(self, values: list[Any]) -> pa.Array:
        ticks = arrow.numbers([None if s is None else round(s * 1e6) for s in values], np.int64)
        return ticks.cast(pa.timestamp("us"))


def _fit(settings: object, seen: Observed) -> list[Input]:
    return [Dates.fit(seen.cells, seen.profile.date_format)]


KIND = InputKind((Dates,), _fit, table_defaults)
