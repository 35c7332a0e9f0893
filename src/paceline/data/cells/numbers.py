"""Numbers as people write them: 1,234.5 or 1.234,5, with percent and currency signs."""

import contextlib
import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from paceline import notices
from paceline.config.reading import ReadOptions
from paceline.data.cells import arrow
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
_SAMPLE = 2_000


@dataclass(frozen=True)
class NumberFormat:
    decimal: str = "."


def parse_numbers(
    array: pa.Array, format: NumberFormat, missing: Sequence[str] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """The values, NaN where there is none, and which cells hold something that is not a finite number."""
    array = arrow.contiguous(array)
    if pa.types.is_integer(array.type) or pa.types.is_float64(array.type) or pa.types.is_boolean(array.type):
        values = arrow.to_numpy(array.cast(pa.float64(), safe=False), fill=np.nan).copy()
        bad = np.zeros(len(array), bool)
    else:
        # Single floats go by way of text, so that 0.1 is the same number here as in a CSV file.
        decimal = "." if arrow.is_number(array.type) else format.decimal
        values, bad = _parse_text(present_text(array, missing, marks=True), decimal)
    if stated := [value for text in missing if (value := parse_number(text, ".")) is not None]:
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


@dataclass(frozen=True)
class DecimalEvidence:
    """What a column's cells say about its decimal mark."""

    decimal: str | None = None
    doubtful: str | None = None  # a cell such as 1,234, when nothing in the column settles it


def decimal_evidence(array: pa.Array, missing: Sequence[str] = ()) -> DecimalEvidence:
    if arrow.is_number(array.type):
        return DecimalEvidence()
    text = present_text(array, missing)
    marked = pc.unique(text.filter(arrow.from_numpy(matches(text, r"^\D{0,6}[\d' ]*[.,]\d"))))
    votes = {".": 0, ",": 0}
    doubtful = None
    for cell in marked[:: max(1, len(marked) // _SAMPLE)].to_pylist():
        readings = [mark for mark in votes if parse_number(cell, mark) is not None]
        if len(readings) == 1:
            votes[readings[0]] += 1
        elif readings:
            doubtful = doubtful or cell
    if any(votes.values()):
        return DecimalEvidence(decimal=max(votes, key=votes.__getitem__))
    return DecimalEvidence(doubtful=doubtful)


def detect_number_format(
    array: pa.Array, options: ReadOptions, fallback: NumberFormat, missing: Sequence[str] = ()
) -> NumberFormat:
    """How this column is spelled. Where its cells fit either mark, `fallback` holds."""
    if options.decimal:
        return NumberFormat(options.decimal)
    evidence = decimal_evidence(arrow.contiguous(array), missing)
    if evidence.doubtful and (doubt := number_doubt(evidence.doubtful, fallback)):
        notices.warn(doubt)
    return NumberFormat(evidence.decimal) if evidence.decimal else fallback


def number_doubt(cell: str, format: NumberFormat, *, also_plain: bool = False) -> str | None:
    """What to tell the user about a cell that fits both marks. By default, nothing if 1.234 is just that."""
    if format.decimal == "." and "," not in cell and not also_plain:
        return None
    other = "," if format.decimal == "." else "."
    taken, left = (parse_number(cell, mark) or math.nan for mark in (format.decimal, other))
    return (
        f'"{cell}" is ambiguous: it was read as {taken:.10g}, but with "{other}" as the decimal mark it is '
        f"{left:.10g}. Set data.read.decimal to say which mark is meant."
    )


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
