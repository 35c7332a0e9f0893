"""Parse times of day and durations into seconds."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from paceline.data.cells import arrow
from paceline.data.cells.text import Parsed, clean_cells, parse_distinct

_CLOCK = re.compile(
    r"(?:(?P<days>[-+]?\d{1,9}) days?,? |1899-12-3[01] )?"  # A spreadsheet gives a bare time this date.
    r"(?P<sign>[-+])?(?P<hours>\d{1,4}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))?"
    r" ?(?:(?P<half>[ap])\.?m\.?)?"
)
_DAYS = re.compile(r"(?P<days>[-+]?\d{1,9}) days?")  # This is how pandas writes whole days.
_LAP_TIME = re.compile(r"(?P<sign>[-+])?(?P<minutes>\d{1,3}):(?P<seconds>[0-5]\d[.,]\d+)")
_WITH_UNITS = re.compile(
    r"(?P<sign>[-+])?p?(?:(?P<days>-?\d{1,5})d ?)?t?(?:(?P<hours>-?\d{1,5})h ?)?"
    r"(?:(?P<minutes>-?\d{1,5})m(?:in)? ?)?(?:(?P<seconds>-?\d{1,9}(?:[.,]\d+)?)s)?"
)
_SECONDS = {"days": 86_400, "hours": 3_600, "minutes": 60, "seconds": 1}


def parse_duration(text: str) -> float | None:
    """Return a time of day or a duration in seconds, or None if the text is neither.

    As in a spreadsheet, 08:57 is hours and minutes, and 08:57.3 is minutes and seconds. As in Python and
    pandas, the days have a sign of their own, so "-1 day, 23:00:00" is minus one hour.
    """
    text = text.strip().removeprefix("'").lower().replace("−", "-")  # A spreadsheet marks text with '.
    patterns = (_CLOCK, _DAYS, _LAP_TIME, _WITH_UNITS)
    if not (match := next(filter(None, (pattern.fullmatch(text) for pattern in patterns)), None)):
        return None
    groups = match.groupdict()
    parts = {name: float(part.replace(",", ".")) for name in _SECONDS if (part := groups.get(name))}
    if match.re is _WITH_UNITS and len(parts) < (1 if re.match(r"[-+]?p(t|-?\d+d)", text) else 2):
        return None  # "5m" could be metres.
    if am_or_pm := groups.get("half"):
        parts["hours"] = parts["hours"] % 12 + (12 if am_or_pm == "p" else 0)
    days = parts.pop("days", 0) * _SECONDS["days"] if match.re is _CLOCK else 0
    amounts = [amount * _SECONDS[name] for name, amount in parts.items()]
    if groups.get("sign") == "-":
        return days - sum(map(abs, amounts))  # Some programs repeat the sign, as in "-19m -20s".
    return days + sum(amounts)


def parse_durations(array: pa.Array, missing: Sequence[str] = ()) -> Parsed:
    """Parse times of day and durations into seconds."""
    if pa.types.is_duration(array.type):
        ticks = arrow.to_numpy(array.cast(pa.int64()).cast(pa.float64(), safe=False), fill=np.nan)
        values = ticks / {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[array.type.unit]
        values[np.isin(values, np.array([*map(parse_duration, missing)], float))] = np.nan
        return values, np.zeros(len(array), bool)
    return parse_distinct(clean_cells(array, missing, marks=True), parse_duration)
