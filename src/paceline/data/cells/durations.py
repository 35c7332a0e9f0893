"""Times of day and lengths of time, as seconds."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from paceline.data.cells import arrow
from paceline.data.cells.text import present_text

_CLOCK = re.compile(
    r"(?:(?P<days>[-+]?\d{1,9}) days?,? |1899-12-3[01] )?"  # a sheet puts a bare time on that day
    r"(?P<sign>[-+])?(?P<hours>\d{1,4}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))?"
    r" ?(?:(?P<half>[ap])\.?m\.?)?"
)
_DAYS = re.compile(r"(?P<days>[-+]?\d{1,9}) days?")  # as pandas writes a column of whole days
_LAP = re.compile(r"(?P<sign>[-+])?(?P<minutes>\d{1,3}):(?P<seconds>[0-5]\d[.,]\d+)")
_LETTERED = re.compile(
    r"(?P<sign>[-+])?p?(?:(?P<days>-?\d{1,5})d ?)?t?(?:(?P<hours>-?\d{1,5})h ?)?"
    r"(?:(?P<minutes>-?\d{1,5})m(?:in)? ?)?(?:(?P<seconds>-?\d{1,9}(?:[.,]\d+)?)s)?"
)
_SECONDS = {"days": 86_400, "hours": 3_600, "minutes": 60, "seconds": 1}


def parse_duration(text: str) -> float | None:
    """Return a time of day or a duration in seconds, or None if the text is neither.

    As in a spreadsheet, 08:57 is hours and minutes, and 08:57.3 is minutes and seconds. As in Python and
    pandas, the days have a sign of their own, so "-1 day, 23:00:00" is minus one hour.
    """
    text = text.strip().removeprefix("'").lower().replace("−", "-")  # a spreadsheet's mark for text
    found = (
        _CLOCK.fullmatch(text) or _DAYS.fullmatch(text) or _LAP.fullmatch(text) or _LETTERED.fullmatch(text)
    )
    if not found:
        return None
    parts = {
        name: float(part.replace(",", ".")) for name in _SECONDS if (part := found.groupdict().get(name))
    }
    if found.re is _LETTERED and len(parts) < (1 if re.match(r"[-+]?p(t|-?\d+d)", text) else 2):
        return None  # 5m could be metres
    if half := found.groupdict().get("half"):
        parts["hours"] = parts["hours"] % 12 + (12 if half == "p" else 0)
    days = parts.pop("days", 0) * _SECONDS["days"] if found.re is _CLOCK else 0
    amounts = [amount * _SECONDS[name] for name, amount in parts.items()]
    if found.groupdict().get("sign") == "-":
        return days - sum(map(abs, amounts))  # some programs repeat the sign, as in "-19m -20s"
    return days + sum(amounts)


def parse_durations(array: pa.Array, missing: Sequence[str] = ()) -> tuple[np.ndarray, np.ndarray]:
    """Seconds, NaN where there are none, and which cells hold something else."""
    if pa.types.is_duration(array.type):
        ticks = arrow.to_numpy(array.cast(pa.int64()).cast(pa.float64(), safe=False), fill=np.nan)
        values = ticks / {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[array.type.unit]
        values[np.isin(values, np.array([*map(parse_duration, missing)], float))] = np.nan
        return values, np.zeros(len(array), bool)
    text = present_text(array, missing, marks=True)
    coded = text.dictionary_encode()
    parsed = np.array([*map(parse_duration, coded.dictionary.to_pylist()), None], float)
    values = parsed[arrow.to_numpy(coded.indices, fill=-1)]
    return values, np.isnan(values) & arrow.to_numpy(text.is_valid())
