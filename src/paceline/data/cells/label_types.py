"""Restore class labels, which a model stores as text, to the type that they had in the training table."""

import datetime
import decimal
import math
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import pyarrow as pa

from paceline.data.cells.durations import parse_duration

CATEGORICAL = "category"
"""This is the dtype name of a data frame's categorical column."""
_JSON_TYPES = ("bool", "int", "float", "float32")
_TYPES: dict[str, tuple[Callable[[pa.DataType], bool], Callable[[str], Any]]] = {
    "bool": (pa.types.is_boolean, lambda text: bool(("false", "true").index(text))),
    "int": (pa.types.is_integer, int),
    "float32": (pa.types.is_float32, lambda text: float(np.float32(text))),
    "float": (pa.types.is_floating, float),
    "decimal": (pa.types.is_decimal, decimal.Decimal),
    "date": (pa.types.is_date, datetime.date.fromisoformat),
    "datetime": (pa.types.is_timestamp, datetime.datetime.fromisoformat),
    "time": (pa.types.is_time, datetime.time.fromisoformat),
    "timedelta": (pa.types.is_duration, lambda text: datetime.timedelta(seconds=parse_duration(text))),  # type: ignore[arg-type]
}
"""Each type's test of an Arrow type, and its parser of a label."""


def dtype_of(kind: pa.DataType, declared: str) -> str:
    """Return the name under which a model stores its labels' type, or "" for text.

    `declared` is the column's entry in `Table.dtypes`.
    """
    if declared.startswith(("interval", "period")):
        return declared
    return next((name for name, (test, _) in _TYPES.items() if test(kind)), "")


def json_labels(classes: Sequence[str], dtype: str) -> list[Any]:
    """Return the classes as a file or a server gives them: booleans, finite numbers, or else text."""
    if dtype not in _JSON_TYPES:
        return list(classes)
    labels = python_labels(classes, dtype)
    is_json = all(not isinstance(label, str) and math.isfinite(label) for label in labels)
    return labels if is_json else list(classes)


def python_labels(classes: Sequence[str], dtype: str) -> list[Any]:
    """Return the classes as values of `dtype`.

    All stay text if any fails to parse, as when a warm start keeps the classes of another table.
    """
    family, _, parameter = dtype.removesuffix("]").partition("[")
    parse = _TYPES[family][1] if family in _TYPES else str
    if parameter and find_spec("pandas"):
        parse = partial(_parse_interval if family == "interval" else _parse_period, parameter)
    try:
        return list(map(parse, classes))
    except (ValueError, TypeError, ArithmeticError):
        return list(classes)


def _parse_period(frequency: str, text: str) -> Any:
    import pandas

    return pandas.Period(text.partition("/")[0], frequency)


def _parse_interval(subtype: str, text: str) -> Any:
    """Parse text such as "(0, 5]" into a pandas Interval."""
    import pandas

    parsers = {"timestamp": pandas.Timestamp, "duration": pandas.Timedelta, "int": int, "uint": int}
    parse = next((parser for prefix, parser in parsers.items() if subtype.startswith(prefix)), float)
    closed = {"(]": "right", "[)": "left", "[]": "both", "()": "neither"}.get(text[0] + text[-1])
    left, right = map(parse, text[1:-1].split(", "))
    return pandas.Interval(left, right, closed)
