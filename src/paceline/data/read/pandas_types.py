"""Formats pandas' periods and intervals, which Arrow stores as plain integers and pairs.

They are formatted as pandas writes them to a CSV file, so that a frame and its files hold the same cells.
pandas itself is not used, since a Parquet file must be readable without it.
"""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from paceline.data.cells import arrow
from paceline.data.cells.text import format_cell

_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
# NumPy's unit for each frequency. The capitals are the names of pandas before 2.2.
_UNITS = {
    "Y": "Y",
    "A": "Y",
    "M": "M",
    "D": "D",
    "B": "D",
    "W": "D",
    "h": "h",
    "H": "h",
    "min": "m",
    "T": "m",
}
_UNITS |= {"s": "s", "S": "s", "ms": "ms", "L": "ms", "us": "us", "U": "us", "ns": "ns", "N": "ns"}


def extension_of(field: pa.Field) -> tuple[str, dict[str, Any]]:
    """Return the name of a field's extension type, or "", and its parameters if it is one of pandas.

    Until pandas is imported, Arrow does not know these types and keeps them in the field's metadata.
    """
    if isinstance(field.type, pa.ExtensionType):
        name, serialized = field.type.extension_name, field.type.__arrow_ext_serialize__()
    elif isinstance(field.type, pa.BaseExtensionType):
        return field.type.extension_name, {}
    else:
        metadata = field.metadata or {}
        name = metadata.get(b"ARROW:extension:name", b"").decode(errors="replace")
        serialized = metadata.get(b"ARROW:extension:metadata", b"{}")
    return name, json.loads(serialized) if name.startswith("pandas.") else {}


def format_periods(ordinals: pa.Array, frequency: str) -> pa.Array:
    """Return periods as text, such as "2021Q1", "2021-03" or "2021-03-01/2021-03-07"."""
    base, _, anchor = frequency.lstrip("0123456789").partition("-")
    numbers, rows = np.unique(arrow.to_numpy(ordinals), return_inverse=True)
    if base == "Q":
        texts = [f"{1970 + number // 4}Q{number % 4 + 1}" for number in numbers.tolist()]
    elif base == "W":
        last_days = (7 * numbers - 4 + _WEEKDAYS.index(anchor or "SUN")).astype("datetime64[D]")
        texts = [f"{day - np.timedelta64(6, 'D')}/{day}" for day in last_days]
    else:
        if base == "B":
            numbers = (numbers + 3) // 5 * 7 + (numbers + 3) % 5 - 3
        starts, minutes = numbers.astype(f"datetime64[{_UNITS[base]}]"), ":00" if _UNITS[base] == "h" else ""
        texts = [text.replace("T", " ") + minutes for text in np.datetime_as_string(starts).tolist()]
    return arrow.strings(texts).take(arrow.from_numpy(rows, arrow.to_numpy(ordinals.is_valid())))


def format_intervals(pairs: pa.StructArray, closed: str) -> pa.Array:
    """Return intervals as text, such as "(0.5, 10.0]"."""
    opening, closing = "[" if closed in ("left", "both") else "(", "]" if closed in ("right", "both") else ")"
    as_string = format_cell if pa.types.is_duration(pairs.type[0].type) else str
    ends = zip(*(side.to_pylist() for side in pairs.flatten()), strict=True)
    return arrow.strings(
        [
            None if left is None else f"{opening}{as_string(left)}, {as_string(right)}{closing}"
            for left, right in ends
        ]
    )
