"""Convert a column of any type to text."""

import base64
import contextlib
import datetime
import json
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from paceline.data.cells import arrow

# People and programs write these for a missing number or date. In text and labels they are ordinary words.
MISSING_MARKS = (
    "na", "n/a", "n.a.", "n.a", "n/d", "nan", "-nan", "nat", "null", "(null)", "none", "nil", "<na>", "\\n",
    "?", "-", "--", "---", "–", "—", ".", "..", "...", "missing", "unknown", "undefined", "(blank)",
    "#n/a", "#na", "#null!", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#nv", "k.a.",
)  # fmt: skip

Parsed = tuple[np.ndarray, np.ndarray]
"""This pair holds the values (NaN where there is none) and a mask of the invalid cells."""


def as_text(array: pa.Array) -> pa.StringArray:
    """Return the cells as a person would type them: whole floats as "1", lists as JSON, "" as null."""
    text = _format_array(arrow.contiguous(array))
    return blank_out(text, arrow.to_numpy(pc.binary_length(text), fill=1) == 0)


def clean_cells(array: pa.Array, missing: Sequence[str] = (), *, marks: bool = False) -> pa.StringArray:
    """Return the cells as stripped text, with null for those that are blank or listed in `missing`.

    With `marks`, common placeholders such as "n/a" become null too.
    """
    text = pc.utf8_trim_whitespace(_format_array(arrow.contiguous(array)))
    is_missing = mask_isin(text, ("", *(value.strip() for value in missing)))
    if marks:
        is_missing = is_missing | mask_isin(pc.ascii_lower(text), MISSING_MARKS)
    return blank_out(text, is_missing)


def blank_out(text: pa.Array, where: np.ndarray) -> pa.Array:
    """Set the cells to null where the mask is true."""
    return pc.if_else(arrow.from_numpy(where), arrow.string(None), text) if where.any() else text


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the cells that contain a match of the regular expression."""
    return arrow.to_numpy(pc.match_substring_regex(text, pattern))


def parse_distinct(text: pa.Array, parse: Callable[[str], float | None]) -> Parsed:
    """Parse each distinct cell once. `parse` returns None for an invalid one."""
    encoded = text.dictionary_encode()
    parsed = np.array([*map(parse, encoded.dictionary.to_pylist()), None], float)
    values = parsed[arrow.to_numpy(encoded.indices, fill=-1)]
    return values, np.isnan(values) & arrow.to_numpy(text.is_valid())


def format_cell(value: Any) -> str | None:
    """Format one Python value as text, in the same way as `as_text`."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        if math.isnan(value):
            return None
        return str(int(value)) if value.is_integer() and abs(value) < 2**63 else repr(float(value))
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return base64.b64encode(value).decode()
    if isinstance(value, datetime.timedelta):
        clock = (datetime.datetime.min + datetime.timedelta(0, value.seconds, value.microseconds)).time()
        return f"{value.days} days {'+' * (value.days < 0)}{clock}"
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=format_cell)
    return str(value)


def mask_isin(text: pa.Array, values: tuple[str, ...]) -> np.ndarray:
    return arrow.to_numpy(pc.is_in(text, value_set=_make_value_set(values)))


@lru_cache(32)
def _make_value_set(values: tuple[str, ...]) -> pa.Array:
    return arrow.strings(values)


def _format_array(array: pa.Array) -> pa.Array:
    arrow_type = array.type
    if pa.types.is_dictionary(arrow_type):
        return _format_array(array.dictionary_decode())
    if pa.types.is_floating(arrow_type):
        return _format_floats(array.cast(pa.float32()) if pa.types.is_float16(arrow_type) else array)
    if pa.types.is_timestamp(arrow_type):
        # Without a zone a timestamp is in UTC, and formatting it needs no time zone database.
        text = array.cast(pa.timestamp(arrow_type.unit)).cast(pa.string())
        text = pc.replace_substring_regex(text, r"\.0+$", "")
        if arrow_type.tz:
            return pc.replace_substring_regex(text, r"(.)$", r"\1Z")
        return pc.replace_substring_regex(text, r" 00:00:00$", "")
    if pa.types.is_duration(arrow_type):
        return _format_durations(array)
    if pa.types.is_time(arrow_type):
        text = array.cast(pa.time64("ns")).cast(pa.string())
        return pc.replace_substring_regex(text, r"\.0+$|(\.\d{6})000$", r"\1")
    if not pa.types.is_nested(arrow_type) and not arrow.is_tensor(arrow_type):
        # The cast fails for bytes that are not text, and for values of a rare type.
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return array.cast(pa.string())
    return arrow.strings([format_cell(value) for value in array.to_pylist()])


def _format_durations(array: pa.Array) -> pa.Array:
    """Format durations as pandas does, whatever their unit: "0 days 01:30:00" and "-1 days +23:40:00"."""
    nanoseconds = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}[array.type.unit]
    days, ticks = np.divmod(arrow.to_numpy(array.cast(pa.int64())), 86_400 * 10**9 // nanoseconds)
    clock = _format_array(arrow.from_numpy(ticks * nanoseconds).cast(pa.time64("ns")))
    joiner = pc.if_else(arrow.from_numpy(days < 0), arrow.string(" days +"), arrow.string(" days "))
    whole_days = arrow.from_numpy(days, arrow.to_numpy(array.is_valid())).cast(pa.string())
    return pc.binary_join_element_wise(whole_days, clock, joiner)


def _format_floats(array: pa.Array) -> pa.Array:
    """Format floats as text, with no decimal point in whole numbers and null for NaN."""
    values = arrow.to_numpy(array, fill=np.nan)
    is_whole = (values == np.floor(values)) & (np.abs(values) < 2.0**63)
    integers = arrow.from_numpy(np.where(is_whole, values, 0).astype(np.int64)).cast(pa.string())
    text = pc.if_else(arrow.from_numpy(is_whole), integers, array.cast(pa.string()))
    return blank_out(text, np.isnan(values))
