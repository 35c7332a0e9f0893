"""Any column as text."""

import base64
import datetime
import json
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from paceline.data.cells import arrow

# What people and programs write for a missing number or date. In text and labels these are ordinary words.
MISSING_MARKS = (
    "na", "n/a", "n.a.", "n.a", "n/d", "nan", "-nan", "nat", "null", "(null)", "none", "nil", "<na>", "\\n",
    "?", "-", "--", "---", "–", "—", ".", "..", "...", "missing", "unknown", "undefined", "(blank)",
    "#n/a", "#na", "#null!", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#nv", "k.a.",
)  # fmt: skip


def as_text(array: pa.Array) -> pa.StringArray:
    """The cells as a person would type them: whole floats as "1", lists as JSON, missing cells as null."""
    text = _spelled(arrow.contiguous(array))
    return blank_out(text, arrow.to_numpy(pc.binary_length(text), fill=1) == 0)


def present_text(array: pa.Array, missing: Sequence[str] = (), *, marks: bool = False) -> pa.StringArray:
    """Cells without outer spaces; null where blank, listed in `missing` or, with `marks`, a usual mark."""
    text = pc.utf8_trim_whitespace(_spelled(arrow.contiguous(array)))
    absent = among(text, ("", *(value.strip() for value in missing)))
    if marks:
        absent = absent | among(pc.ascii_lower(text), MISSING_MARKS)
    return blank_out(text, absent)


def blank_out(text: pa.Array, where: np.ndarray) -> pa.Array:
    return pc.if_else(arrow.from_numpy(where), arrow.string(None), text) if where.any() else text


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return arrow.to_numpy(pc.match_substring_regex(text, pattern))


def spell(value: Any) -> str | None:
    """One Python value as text, in the way of `as_text`."""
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
        return json.dumps(value, ensure_ascii=False, default=spell)
    return str(value)


def among(text: pa.Array, values: tuple[str, ...]) -> np.ndarray:
    return arrow.to_numpy(pc.is_in(text, value_set=_value_set(values)))


@lru_cache(32)
def _value_set(values: tuple[str, ...]) -> pa.Array:
    return arrow.strings(values)


def _spelled(array: pa.Array) -> pa.Array:
    kind = array.type
    if pa.types.is_dictionary(kind):
        return _spelled(array.dictionary_decode())
    if pa.types.is_floating(kind):
        return _spelled_floats(array.cast(pa.float32()) if pa.types.is_float16(kind) else array)
    if pa.types.is_timestamp(kind):
        # Without a zone a timestamp is in UTC, and spelling it needs no time zone database.
        text = array.cast(pa.timestamp(kind.unit)).cast(pa.string())
        text = pc.replace_substring_regex(text, r"\.0+$", "")
        if kind.tz:
            return pc.replace_substring_regex(text, r"(.)$", r"\1Z")
        return pc.replace_substring_regex(text, r" 00:00:00$", "")
    if pa.types.is_duration(kind):
        return _spelled_durations(array)
    if pa.types.is_time(kind):
        text = array.cast(pa.time64("ns")).cast(pa.string())
        return pc.replace_substring_regex(text, r"\.0+$|(\.\d{6})000$", r"\1")
    if not pa.types.is_nested(kind) and not arrow.is_tensor(kind):
        try:
            return array.cast(pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass  # bytes that are not text, or a rare type
    return arrow.strings([spell(value) for value in array.to_pylist()])


def _spelled_durations(array: pa.Array) -> pa.Array:
    """Spell durations as pandas does, whatever their unit: "0 days 01:30:00" and "-1 days +23:40:00"."""
    nanoseconds = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}[array.type.unit]
    days, ticks = np.divmod(arrow.to_numpy(array.cast(pa.int64())), 86_400 * 10**9 // nanoseconds)
    clock = _spelled(arrow.from_numpy(ticks * nanoseconds).cast(pa.time64("ns")))
    joiner = pc.if_else(arrow.from_numpy(days < 0), arrow.string(" days +"), arrow.string(" days "))
    whole_days = arrow.from_numpy(days, arrow.to_numpy(array.is_valid())).cast(pa.string())
    return pc.binary_join_element_wise(whole_days, clock, joiner)


def _spelled_floats(array: pa.Array) -> pa.Array:
    values = arrow.to_numpy(array, fill=np.nan)
    whole = (values == np.floor(values)) & (np.abs(values) < 2.0**63)
    integers = arrow.from_numpy(np.where(whole, values, 0).astype(np.int64)).cast(pa.string())
    return blank_out(pc.if_else(arrow.from_numpy(whole), integers, array.cast(pa.string())), np.isnan(values))
