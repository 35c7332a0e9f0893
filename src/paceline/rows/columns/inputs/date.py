"""The date and time input."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from paceline.config.inputs import DateInput
from paceline.data.cells.dates import HOUR, DateFormat, find_zone, have_zones, is_placeholder, to_local_time
from paceline.rows.columns.base import ColumnSample, JsonSchema
from paceline.rows.columns.input_base import BadValue, Input, InputKind
from paceline.rows.columns.inputs.compared_with import check_compared
from paceline.rows.columns.inputs.number import Numbers
from paceline.rows.columns.inputs.table_defaults import table_defaults
from paceline.rows.columns.row_chunk import Cells, ReadContext

DAY = 86_400.0


@dataclass
class Dates(Numbers):
    """The codec that derives four numbers: the timestamp, day of the year, weekday and time of day."""

    kind, is_time = "date", True
    local: bool = False
    """Whether the last three use the time as written. Older models were trained on UTC."""
    calendar: bool = False
    """Whether the day of the year is the calendar's. Older models divided time into years of equal length."""
    zone: str | None = None
    """The training rows' time zone, if they had just one. A time from another zone is converted to it."""
    offsets: list[int] = field(default_factory=list)
    """The offsets from UTC, in seconds, with which a time is taken as it is written."""

    def features(self, cells: Cells) -> list[np.ndarray]:
        format = DateFormat(**self.format)
        moments = cells.seconds(format)
        seconds = self._to_local_times(cells, moments) if self.local else moments
        days = np.floor(seconds / DAY)
        day_of_year = _day_of_year(days) if self.calendar else np.floor(days % 365.2425)
        return [moments, day_of_year, (days + 3) % 7, seconds % DAY]

    def _to_local_times(self, cells: Cells, moments: np.ndarray) -> np.ndarray:
        """Return wall-clock times in seconds, converting those from other zones to the training zone."""
        seconds = _parse_wall_clock(cells, DateFormat(**self.format))
        if not (self.zone or self.offsets):
            return seconds
        offsets = np.round(seconds - moments)
        foreign = have_zones(cells.array) & ~np.isnan(offsets) & ~np.isin(offsets, self.offsets)
        if self.zone and (converted := to_local_time(moments[foreign], self.zone)) is not None:
            seconds[foreign] = converted
        else:
            cells.note_rows(
                foreign, "is in a time zone that training lacks, and its hour was taken as written"
            )
        return seconds

    def canonical_strings(self, cells: Cells) -> None:
        return None

    def format_value(self, value: float) -> str:
        return str(np.datetime64(int(value // DAY), "D"))

    def json_schema(self) -> JsonSchema:
        return {"type": ["string", "null"], "description": 'A date or time, such as "2024-03-31 14:00".'}

    def from_json(self, name: str, values: list[Any], reading: ReadContext) -> list[Any]:
        texts = Input.from_json(self, name, values, reading)
        # In a file a word is a missing date, but a request can be corrected at once.
        if any(text and is_placeholder(text) for text in texts):
            cells = Cells(name, self.json_array(texts), reading)
            cells.seconds(DateFormat(**self.format))
            for row, fault in cells.faults.items():
                raise BadValue.of(row, fault)
        return texts

    def json_array(self, values: list[Any]) -> pa.Array:
        return Input.json_array(self, values)


@dataclass
class Gaps(Numbers):
    """The codec for the time from each of some other date columns to this one."""

    kind = "date_gaps"
    others: dict[str, dict[str, Any]]
    """The date format of each of the other columns."""

    def neighbours(self) -> list[str]:
        return list(self.others)

    def features(self, cells: Cells) -> list[np.ndarray]:
        assert cells.neighbour
        seconds = cells.seconds(DateFormat(**self.format))
        others = (cells.neighbour(name).seconds(DateFormat(**format)) for name, format in self.others.items())
        return [seconds - other for other in others]


def _day_of_year(days: np.ndarray) -> np.ndarray:
    """Count from 0 as in a leap year, so that a date has the same number in every year."""
    dates = np.nan_to_num(days).astype(np.int64).astype("datetime64[D]")
    months = dates.astype("datetime64[M]")
    same_in_2000 = np.datetime64("2000-01") + months.astype(np.int64) % 12 + (dates - months)
    return np.where(np.isnan(days), np.nan, (same_in_2000 - np.datetime64("2000-01-01")).astype(np.int64))


def _parse_wall_clock(cells: Cells, format: DateFormat) -> np.ndarray:
    """Return the times in seconds as they are written, ignoring any time zone."""
    return cells.seconds(replace(format, words="allow"), local=True)


def _infer_time_zone(cells: Cells, format: DateFormat) -> dict[str, Any]:
    """Return the `zone` and `offsets` of `Dates`."""
    if pa.types.is_timestamp(cells.array.type):
        return {"zone": cells.array.type.tz}
    if not (zoned := have_zones(cells.array)).any():
        return {}
    moments = cells.seconds(format)
    zoned = zoned & ~np.isnan(moments)
    offsets = np.round(_parse_wall_clock(cells, format) - moments)[zoned].astype(np.int64)
    zone, known_offsets = find_zone(moments[zoned], offsets), np.unique(offsets).tolist()
    if len(known_offsets) == 1 and known_offsets[0]:
        # One season's rows do not show daylight saving time. UTC is a conversion, and never that.
        known_offsets += [offset for offset in (known_offsets[0] - HOUR, known_offsets[0] + HOUR) if offset]
    return {"zone": zone, "offsets": known_offsets}


def _fit(settings: DateInput, sample: ColumnSample) -> list[Input]:
    def lenient(column: ColumnSample) -> DateFormat:
        return replace(column.profile.date_format, words="allow")

    cells, format = sample.cells, lenient(sample)
    dates = Dates.fit(cells, format, local=True, calendar=True, **_infer_time_zone(cells, format))
    others = {name: asdict(lenient(sample.neighbour(name))) for name in settings.compared_with}
    gaps = [Gaps(dates.format, [], others).fit_scales(sample.cells)] if others else []
    return [replace(dates, format=dates.format | {"words": "warn"}), *gaps]


KIND = InputKind((Dates, Gaps), _fit, table_defaults, check_compared)
