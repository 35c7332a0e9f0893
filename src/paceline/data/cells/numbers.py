"""Parse numbers as people write them, such as 1,234.5 or 1.234,5, with percent and currency signs."""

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
from paceline.data.cells.format_evidence import FormatEvidence
from paceline.data.cells.text import Parsed, blank_out, clean_cells, matches, parse_distinct

_CURRENCY = (
    r"(?:(?:US|AU|CA|NZ|HK|[ACRS])?[$£¥¢\u20a0-\u20bf฿円元]|USD|EUR|GBP|JPY|CHF|CNY|RMB|INR|CAD|AUD|NZD|BRL|MXN"
    r"|SEK|NOK|DKK|PLN|CZK|RUB|ZAR|kr\.?|zł|Kč|Rs\.?|Fr\.)"
)
_FORMATTED_NUMBER = re.compile(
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
_CENSORED = re.compile(r"(?:[<>]=?|[≤≥~≈])\s*(.+)|(.+)\+")
_MAX_DIGIT_PATTERNS = 2_000
DECIMAL_MARKS = (".", ",")
LARGEST = 1e150
"""Beyond this, a sum of squares overflows."""

WordPolicy = Literal["refuse", "warn", "allow"]
"""A word among numbers or dates is a bad row, a missing value with a warning, or a silent missing value."""


@dataclass(frozen=True)
class NumberFormat:
    decimal: str = "."
    clock: bool = False  # If true, the cells are times such as 01:50:07, which are read as seconds.
    words: WordPolicy = "refuse"


def parse_numbers(array: pa.Array, format: NumberFormat, missing: Sequence[str] = ()) -> Parsed:
    """Parse a column of any type as numbers. An infinite one is invalid."""
    array = arrow.contiguous(array)
    if format.clock and not arrow.is_number(array.type):
        return parse_durations(array, missing)
    if pa.types.is_float64(array.type) or pa.types.is_integer(array.type) or pa.types.is_boolean(array.type):
        floats = array if pa.types.is_float64(array.type) else array.cast(pa.float64(), safe=False)
        values = arrow.to_numpy(floats, fill=np.nan).copy()
        invalid = np.zeros(len(array), bool)
    else:
        # Single floats go by way of text, so that 0.1 is the same number here as in a CSV file.
        decimal = "." if arrow.is_number(array.type) else format.decimal
        values, invalid = _parse_text(clean_cells(array, missing, marks=True), decimal)
    if missing_values := [value for text in missing if (value := _parse_missing_value(text)) is not None]:
        values[np.isin(values, missing_values)] = np.nan  # "-999" also matches -999.0.
    infinite = np.isinf(values)
    values[infinite] = np.nan
    return values, invalid | infinite


def parse_number(text: str, decimal: str) -> float | None:
    """Return one cell's value, or None if it is not a number. As in a spreadsheet, 12% is 0.12."""
    if len(text) > 400:
        return None
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_LOOKALIKES)
    text = text.strip().removeprefix("'")  # A spreadsheet marks text with an apostrophe.
    match = _FORMATTED_NUMBER.fullmatch(text)
    if not match or not (parts := _GROUPED[decimal].fullmatch(match["digits"])):
        return None
    signs = [match[name] for name in ("open", "sign", "inner_sign", "late_sign") if match[name]]
    if len(signs) > 1:
        return None
    exponent = int(match["exponent"] or 0) - (2 if match["percent"] else 0)
    integer_part = "".join(filter(str.isdecimal, parts[1]))
    value = float(f"{integer_part or 0}.{parts[3] or 0}e{exponent}")
    return -value if signs and signs != ["+"] else value


def is_word(text: str, format: NumberFormat) -> bool:
    """Return whether an unparsed cell is a word: neither decimal mark fits, or the format is a clock time."""
    values = (parse_number(text, mark) for mark in DECIMAL_MARKS)
    return format.clock or not any(value is not None and math.isfinite(value) for value in values)


def is_number(text: str) -> bool:
    """Return whether a cell is a number under either decimal mark."""
    return any(parse_number(text, mark) is not None for mark in DECIMAL_MARKS)


def parse_bound(text: str, format: NumberFormat) -> float | None:
    """Return the number in a censored value such as "<0.5" or "65+"."""
    if not (match := _CENSORED.fullmatch(text.strip())):
        return None
    bound = match[1] or match[2]
    return parse_duration(bound) if format.clock else parse_number(bound, format.decimal)


def gather_decimal_evidence(text: pa.Array, clues: FormatEvidence) -> None:
    """Add to `clues` the number of cells that parse under each decimal mark.

    The digits matter only if the first is 0, so cells with the same digit pattern are parsed just once.
    """
    content = (text.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
    if b"." not in content and b"," not in content:
        return
    clues.present += len(text) - text.null_count
    numeric = text.filter(arrow.from_numpy(matches(text, r"^\D{0,6}\d.{0,40}$")))
    starts_with_zero = matches(numeric, r"^\D*0")
    for digit, mask in ((b"1", ~starts_with_zero), (b"0", starts_with_zero)):
        if not len(cells := numeric.filter(arrow.from_numpy(mask))):
            continue
        validity, offsets, digits = cells.buffers()
        masked_digits = digits.to_pybytes().translate(bytes.maketrans(b"0123456789", digit * 10))
        buffers = [validity, offsets, pa.py_buffer(masked_digits)]
        patterns = pa.Array.from_buffers(cells.type, len(cells), buffers, offset=cells.offset)
        pattern_ids = arrow.to_numpy(patterns.dictionary_encode().indices)
        _, first_rows, counts = np.unique(pattern_ids, return_index=True, return_counts=True)
        for first, count in zip(first_rows[:_MAX_DIGIT_PATTERNS].tolist(), counts.tolist(), strict=False):
            cell = cells[first].as_py()
            clues.add(cell, count, {mark: parse_number(cell, mark) for mark in DECIMAL_MARKS})


def _parse_missing_value(text: str) -> float | None:
    """Return the number that an entry of `data.missing` stands for, which may be infinite, or None."""
    is_infinite = re.fullmatch(r"(?i)\s*[-+]?\.?inf(inity)?\s*", text)  # YAML writes ".inf".
    return float(text.replace(".", "")) if is_infinite else parse_number(text, ".")


def _parse_text(text: pa.Array, decimal: str) -> Parsed:
    """Parse text as numbers. Arrow casts the plain ones, and Python parses the rest."""
    if decimal == ".":
        with contextlib.suppress(pa.ArrowInvalid):
            return arrow.to_numpy(text.cast(pa.float64()), fill=np.nan).copy(), np.zeros(len(text), bool)
    is_plain = matches(text, rf"^-?\d+(\{decimal}\d+)?([eE][-+]?\d+)?$")
    with_points = pc.replace_substring(blank_out(text, ~is_plain), ",", ".")
    values = arrow.to_numpy(with_points.cast(pa.float64()), fill=np.nan).copy()
    rest = ~is_plain & arrow.to_numpy(text.is_valid())
    if rest.any():
        cells = text.filter(arrow.from_numpy(rest))
        values[rest] = parse_distinct(cells, lambda cell: parse_number(cell, decimal))[0]
    return values, rest & np.isnan(values)


def parse_vector(cell: str) -> np.ndarray | None:
    """Return the numbers between a cell's brackets, commas and spaces, or None if it holds anything else."""
    try:
        return np.array(re.findall(r"[^\s,;\[\]()]+", cell.replace("null", "nan")), np.float64)
    except ValueError:
        return None
