"""Numbers as people write them: 1,234.5 or 1.234,5, with percent and currency signs."""

import contextlib
import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from paceline.data.cells import arrow
from paceline.data.cells.durations import parse_duration, parse_durations
from paceline.data.cells.format_evidence import Clues
from paceline.data.cells.text import blank_out, matches, present_text

_CURRENCY = (
    r"(?:(?:US|AU|CA|NZ|HK|[ACRS])?[$£¥¢\u20a0-\u20bf฿円元]|USD|EUR|GBP|JPY|CHF|CNY|RMB|INR|CAD|AUD|NZD|BRL|MXN"
    r"|SEK|NOK|DKK|PLN|CZK|RUB|ZAR|kr\.?|zł|Kč|Rs\.?|Fr\.)"
)
_DRESSED = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])? ?(?:{_CURRENCY} ?)?(?P<inner_sign>[-+])?"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*[\d.,])?)(?:[eE](?P<exponent>[-+]?\d{1,4}))?"
    rf"(?P<late_sign>-)? ?(?:(?P<percent>%)|{_CURRENCY})?(?(open)\))"
)
# Thousands come in threes, or in twos before the last three, as in India.
_GROUPED = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{other}' ])\d{{3}}(?:\2\d{{3}})*|[1-9]\d?(?:{other}\d\d)+{other}\d{{3}})"
        rf"(?:\{mark}(\d*))?"
    )
    for mark, other in ((".", ","), (",", r"\."))
}
_LOOKALIKES = str.maketrans("−–’", "--'")
_BOUNDED = re.compile(r"(?:[<>]=?|[≤≥~≈])\s*(.+)|(.+)\+")
_SHAPES = 2_000
MARKS = (".", ",")
LARGEST = 1e150
"""Beyond this, a sum of squares overflows."""

WordPolicy = Literal["refuse", "warn", "allow"]
"""What a word among numbers or dates is: a bad row, a missing value with a warning, or one without."""


@dataclass(frozen=True)
class NumberFormat:
    decimal: str = "."
    clock: bool = False  # whether the cells are times such as 01:50:07, which count as seconds
    words: WordPolicy = "refuse"


def parse_numbers(
    array: pa.Array, format: NumberFormat, missing: Sequence[str] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """The values, NaN where there is none, and which cells hold something that is not a finite number."""
    array = arrow.contiguous(array)
    if format.clock and not arrow.is_number(array.type):
        return parse_durations(array, missing)
    if pa.types.is_integer(array.type) or pa.types.is_float64(array.type) or pa.types.is_boolean(array.type):
        values = arrow.to_numpy(array.cast(pa.float64(), safe=False), fill=np.nan).copy()
        bad = np.zeros(len(array), bool)
    else:
        # Single floats go by way of text, so that 0.1 is the same number here as in a CSV file.
        decimal = "." if arrow.is_number(array.type) else format.decimal
        values, bad = _parse_text(present_text(array, missing, marks=True), decimal)
    if stated := [value for text in missing if (value := _stated_value(text)) is not None]:
        values[np.isin(values, stated)] = np.nan  # "-999" also means -999.0
    infinite = np.isinf(values)
    values[infinite] = np.nan
    return values, bad | infinite


def parse_number(text: str, decimal: str) -> float | None:
    """One cell's value. A percentage is a share, as in a spreadsheet: 12% is 0.12."""
    if len(text) > 400:
        return None
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_LOOKALIKES)
    text = text.strip().removeprefix("'")  # a spreadsheet's mark for text
    dressed = _DRESSED.fullmatch(text)
    if not dressed or not (parts := _GROUPED[decimal].fullmatch(dressed["digits"])):
        return None
    signs = [dressed[name] for name in ("open", "sign", "inner_sign", "late_sign") if dressed[name]]
    if len(signs) > 1:
        return None
    exponent = int(dressed["exponent"] or 0) - (2 if dressed["percent"] else 0)
    whole = "".join(filter(str.isdecimal, parts[1]))
    value = float(f"{whole or 0}.{parts[3] or 0}e{exponent}")
    return -value if signs and signs != ["+"] else value


def is_word(text: str, format: NumberFormat) -> bool:
    """Whether a cell that failed to parse is no number with either decimal mark."""
    return format.clock or not any(math.isfinite(value) for value in _readings(text))


def parse_bound(text: str, format: NumberFormat) -> float | None:
    """Return the number in a censored value such as "<0.5" or "65+"."""
    if not (found := _BOUNDED.fullmatch(text.strip())):
        return None
    bound = found[1] or found[2]
    return parse_duration(bound) if format.clock else parse_number(bound, format.decimal)


def gather_decimal_clues(text: pa.Array, clues: Clues) -> None:
    """Which digits a cell has matters only if the first is 0, so each shape of cell is parsed just once."""
    content = (text.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
    if b"." not in content and b"," not in content:
        return
    clues.present += len(text) - text.null_count
    numeric = text.filter(arrow.from_numpy(matches(text, r"^\D{0,6}\d.{0,40}$")))
    from_zero = matches(numeric, r"^\D*0")
    for digit, rows in ((b"1", ~from_zero), (b"0", from_zero)):
        if not len(cells := numeric.filter(arrow.from_numpy(rows))):
            continue
        validity, offsets, digits = cells.buffers()
        alike = pa.py_buffer(digits.to_pybytes().translate(bytes.maketrans(b"0123456789", digit * 10)))
        coded = pa.Array.from_buffers(cells.type, len(cells), [validity, offsets, alike], offset=cells.offset)
        which = arrow.to_numpy(coded.dictionary_encode().indices)
        _, firsts, counts = np.unique(which, return_index=True, return_counts=True)
        for first, count in zip(firsts[:_SHAPES].tolist(), counts.tolist(), strict=False):
            cell = cells[first].as_py()
            clues.add(cell, count, {mark: parse_number(cell, mark) for mark in MARKS})


def _readings(text: str) -> list[float]:
    return [value for mark in MARKS if (value := parse_number(text, mark)) is not None]


def _stated_value(text: str) -> float | None:
    is_infinite = re.fullmatch(r"(?i)\s*[-+]?\.?inf(inity)?\s*", text)  # YAML writes .inf
    return float(text.replace(".", "")) if is_infinite else parse_number(text, ".")


def _parse_text(text: pa.Array, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    if decimal == ".":
        with contextlib.suppress(pa.ArrowInvalid):
            return arrow.to_numpy(text.cast(pa.float64()), fill=np.nan).copy(), np.zeros(len(text), bool)
    plain = matches(text, rf"^-?\d+(\{decimal}\d+)?([eE][-+]?\d+)?$")
    pointed = pc.replace_substring(blank_out(text, ~plain), ",", ".")
    values = arrow.to_numpy(pointed.cast(pa.float64()), fill=np.nan).copy()
    rest = ~plain & arrow.to_numpy(text.is_valid())
    if rest.any():
        coded = text.filter(arrow.from_numpy(rest)).dictionary_encode()
        parsed = np.array([parse_number(cell, decimal) for cell in coded.dictionary.to_pylist()], float)
        values[rest] = parsed[arrow.to_numpy(coded.indices)]
    return values, rest & np.isnan(values)
