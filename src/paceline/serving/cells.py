"""One request's rows as cells that mean the same whichever requests they are batched with.

A file's decimal mark and date order are inferred from all its rows. So here numbers and dates are read
request by request, and only their values go into the batch.
"""

import base64
import contextlib
import io
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from paceline.config.data import Data
from paceline.data.cells import arrow
from paceline.data.cells.text import spell
from paceline.data.read.table import column_key
from paceline.errors import closest
from paceline.rows.column import Cells, Reading
from paceline.rows.layout import Layout
from paceline.serving.bodies import Refusal

MAX_PIXELS = 150_000_000
"""In all the pictures of a request. A small file can hold a picture that takes seconds to decode."""
_ABSENT = object()
_DATA_URL = re.compile(r"^data:[\w/+.-]*;base64,")

Columns = dict[str, list[Any]]


def read_cells(rows: list[dict[str, Any]], layout: Layout, data: Data) -> Columns:
    columns = {}
    for name, (codec, *_) in layout.inputs.items():
        values = [row[name] if name in row else _looked_up(row, name, i) for i, row in enumerate(rows)]
        columns[name] = _READERS.get(codec.kind, _texts)(name, values, codec, data)
    return columns


def as_table(parts: list[Columns], layout: Layout) -> pa.Table:
    arrays = [
        _ARRAYS.get(codecs[0].kind, arrow.strings)([value for part in parts for value in part[name]])
        for name, codecs in layout.inputs.items()
    ]
    return pa.Table.from_arrays(arrays, list(layout.inputs))


def refusal_of(fault: str, row: int, names: list[str]) -> Refusal:
    """A codec's complaint, whose place is empty, as one about a field."""
    for name in sorted(names, key=len, reverse=True):
        if fault.startswith(start := f': column "{name}" '):
            cause = fault.removeprefix(start).replace(", or list it under data.missing", ", or send null")
            return _refusal(row, name, f"it {cause}")
    return Refusal(f"rows[{row}]", fault.removeprefix(": "))


def _looked_up(row: dict[str, Any], name: str, index: int) -> Any:
    """As in a file: "user.name" may be inside an object, and case and outer spaces do not matter."""
    value: Any = row
    for part in name.split("."):
        value = value.get(part, _ABSENT) if isinstance(value, dict) else None if value is None else _ABSENT
    if value is _ABSENT:
        wanted = column_key(name)
        value = next((row[key] for key in row if column_key(key) == wanted), _ABSENT)
    if value is _ABSENT:
        near = closest(name, [key for key in list(row)[:200] if len(key) < 200])
        hint = f'Is it "{near}"? Rename it.' if near else "Add it, or send null for a missing value."
        raise _refusal(index, name, f"the model reads this field, and it is not here. {hint}")
    return value


def _texts(name: str, values: list[Any], codec: Any, data: Data) -> list[str | None]:
    for row, value in enumerate(values):
        if isinstance(value, list | dict):
            kind = "a list" if isinstance(value, list) else "an object"
            raise _refusal(row, name, f"it is {kind}. Send one value.")
    return [spell(value) for value in values]


def _numbers(name: str, values: list[Any], codec: Any, data: Data) -> list[float | None]:
    """A JSON number has no decimal mark to doubt, and says nothing about the texts beside it."""
    plain = [isinstance(value, int | float) and abs(value) < 1e300 for value in values]
    others = [None if is_plain else value for value, is_plain in zip(values, plain, strict=True)]
    parsed = _parsed(name, others, codec, data)
    return [
        float(value) if is_plain else own for value, is_plain, own in zip(values, plain, parsed, strict=True)
    ]


def _parsed(name: str, values: list[Any], codec: Any, data: Data) -> list[float | None]:
    """Numbers, or the seconds of dates."""
    if all(value is None for value in values):
        return values
    cells = Cells(name, arrow.strings(_texts(name, values, codec, data)), Reading(data), lambda row: "")
    numbers = codec.features(cells)[0].tolist()
    for row, fault in cells.faults.items():
        raise refusal_of(fault, row, [name])
    return [None if math.isnan(number) else number for number in numbers]


def _vectors(name: str, values: list[Any], codec: Any, data: Data) -> list[str | None]:
    return [spell(value) for value in values]


def _pictures(name: str, values: list[Any], codec: Any, data: Data) -> list[bytes | None]:
    contents, pixels = [], 0
    for row, value in enumerate(values):
        try:
            text = "" if value is None else "".join(_DATA_URL.sub("", value).split())
            contents.append(base64.b64decode(text, validate=True) or None)
        except (ValueError, TypeError):
            cause = (
                "it is not base64. Send the bytes of the picture's file in base64; no path or URL is opened."
            )
            raise _refusal(row, name, cause) from None
        if (pixels := pixels + _pixels(contents[-1] or b"")) > MAX_PIXELS:
            cause = f"with it the request has more than {MAX_PIXELS:,} pixels. Scale down, or send fewer."
            raise _refusal(row, name, cause, 413)
    return contents


def _pixels(content: bytes) -> int:
    """From the header alone. What is wrong with a picture is for its codec to say."""
    from PIL import Image

    with contextlib.suppress(Exception), Image.open(io.BytesIO(content)) as image:
        return image.width * image.height
    return 0


def _moments(seconds: list[float | None]) -> pa.Array:
    ticks = arrow.numbers([None if s is None else round(s * 1e6) for s in seconds], np.int64)
    return ticks.cast(pa.timestamp("us"))


def _refusal(row: int, name: str, cause: str, status: int = 422) -> Refusal:
    return Refusal(f"rows[{row}].{name}", cause, status)


_READERS: dict[str, Callable[[str, list[Any], Any, Data], list[Any]]] = {
    "number": _numbers,
    "date": _parsed,
    "vector": _vectors,
    "image": _pictures,
}
_ARRAYS: dict[str, Callable[[list[Any]], pa.Array]] = {
    "number": lambda values: arrow.numbers(values, np.float64),
    "date": _moments,
    "image": arrow.binaries,
}
