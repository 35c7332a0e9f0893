"""Reads tables that are already in memory: pandas and Polars frames, Arrow tables and lists of dicts."""

import contextlib
import datetime
import hashlib
import io
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from paceline.data.cells import arrow
from paceline.data.cells.text import as_text, matches
from paceline.data.read.columnar import build_typed_part
from paceline.data.read.limits import MAX_NESTING, nesting_error
from paceline.data.read.objects import Columns, FieldKinds
from paceline.data.read.table import Part
from paceline.errors import PacelineError

_NUMBERED = re.compile(r"column_\d+")


def open_frame(source: Any) -> Part:
    library = type(source).__module__.partition(".")[0]
    if isinstance(source, pa.Table | pa.RecordBatch):
        name, rows = "the Arrow table", source
    elif hasattr(source, "iloc") and hasattr(source, "columns"):
        name, rows = "the pandas frame", _from_pandas(source)
    elif library == "polars" and hasattr(source, "columns" if hasattr(source, "to_arrow") else "collect"):
        name, rows = "the Polars frame", _from_polars(source.lazy().collect())
    elif isinstance(source, Sequence) and not isinstance(source, bytes):
        name, rows = "the list of rows", _from_dicts(source)
    elif hasattr(source, "__arrow_c_stream__"):
        name, rows = "the table", pa.RecordBatchReader.from_stream(source).read_all()
    else:
        raise PacelineError(
            f"A {type(source).__name__} cannot be read as a table. "
            "Pass a path, a pandas or Polars frame, an Arrow table or a list of dicts."
        )
    batches = rows.to_batches() if isinstance(rows, pa.Table) else [rows]
    part = build_typed_part(name, name.removeprefix("the ") + " in memory", rows.schema, lambda: batches)
    if not (numbered := list(filter(_NUMBERED.fullmatch, part.columns))):
        return part
    labelled = (
        {*map(str, source.columns), *source.index.names} if hasattr(source, "iloc") else rows.schema.names
    )
    return replace(part, unnamed_index=[column for column in numbered if column not in labelled])


def frame_fingerprint(part: Part) -> str:
    """Return a hash of the whole frame, then "+" and a hash of its labelled columns' values alone.

    Neither depends on the layout in memory. Runs of formats 1 and 2 stored only the second.
    """
    lengths = [hashlib.sha256() for _ in part.columns]
    contents = [hashlib.sha256() for _ in part.columns]
    dtype_dependent: set[str] = set()  # the columns that would be read in another way without their dtype
    for chunk in part.read():
        for name, length, content in zip(part.columns, lengths, contents, strict=True):
            array = chunk.column(name)
            cells = (array if arrow.is_bytes(array.type) else as_text(array).cast(pa.binary())).to_pylist()
            length.update(np.array([len(cell or b"") for cell in cells], "<i8").tobytes())
            content.update(b"".join(filter(None, cells)))
            if name in part.dtypes and matches(as_text(array), r"^\W*\d").any():
                dtype_dependent.add(name)

    def hash_columns(names: list[str], *more: str) -> str:
        pairs = zip(part.columns * 2, lengths + contents, strict=True)
        included = set(names)
        digests = [digest.hexdigest() for name, digest in pairs if name in included]
        return hashlib.sha256(json.dumps([names, [*digests, *more]]).encode()).hexdigest()

    labelled = [name for name in part.columns if name not in part.unnamed_index]
    return f"{hash_columns(part.columns, *sorted(dtype_dependent))}+{hash_columns(labelled)}"


def _from_pandas(frame: Any) -> pa.Table:
    """Return a frame's columns, after the levels of its index that are neither row numbers nor columns."""
    named = [(str(name), values) for name, values in frame.items()]
    taken = {name for name, _ in named}
    levels = [
        (f"column_{level + 1}" if name is None else str(name), values)
        for level, name in enumerate(frame.index.names)
        for values in [frame.index.get_level_values(level)]
        if name is not None
        or not (values.dtype.kind in "iuf" or values.inferred_type in ("integer", "empty"))
    ]
    levels = [(name, values) for name, values in levels if name not in taken]
    columns = [column for name, values in levels + named for column in _from_series(name, values)]
    return pa.Table.from_arrays([array for _, array in columns], [name for name, _ in columns])


def _from_series(name: str, values: Any) -> list[tuple[str, Any]]:
    """Return a Series or an Index as named arrays, cell by cell if it holds mixed types, images or arrays."""
    dtype = values.dtype
    with contextlib.suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
        is_plain = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
        array = pa.array(values.values if is_plain else values, from_pandas=True)
        # Arrow would move each time into the first one's zone, and its local hour would be lost.
        are_times = pa.types.is_timestamp(array.type) and values.dtype == object
        if not are_times or len({str(getattr(cell, "tzinfo", None)) for cell in values.dropna()}) == 1:
            return [(name, array)]
    cells = zip(values, values.isna(), strict=True)
    table = _from_dicts([{name: None if is_missing else cell} for cell, is_missing in cells])
    return list(zip(table.column_names, table.columns, strict=True))


def _from_polars(frame: Any) -> pa.Table:
    """Return a frame as a table. Arrow has neither Python objects nor integers of 128 bits."""
    tables = []
    for series in frame.get_columns():
        if "Object" in str(series.dtype) or "Int128" in str(series.dtype):  # also inside a list or a struct
            cells = [{series.name: cell} for cell in series.to_list() or [None]]
            tables.append(_from_dicts(cells).slice(0, len(series)))
        else:
            tables.append(series.to_frame().to_arrow())
    schema = pa.schema([field for table in tables for field in table.schema])
    return pa.Table.from_arrays([column for table in tables for column in table.columns], schema=schema)


def _from_dicts(rows: Sequence[Any]) -> pa.Table:
    """Return a list of dicts as a table, inferring each column's type from all the rows."""
    name = "the list of rows"
    field_kinds = FieldKinds()
    plain_rows = []
    for number, row in enumerate(rows, 1):
        if not isinstance(row, Mapping):
            raise PacelineError(
                f"{name}: row {number} is a {type(row).__name__}, not a dict. "
                f"Give each row as {{column: value}}."
            )
        plain_rows.append(_to_plain_value(row, 0))
        field_kinds.observe(plain_rows[-1], name)
    if not field_kinds.fields:
        raise PacelineError(f"{name} is empty. Give at least one row, as {{column: value}}.")
    return Columns(field_kinds, name).table(plain_rows)


def _to_plain_value(value: Any, depth: int) -> Any:
    """Convert a value to JSON's types or to bytes, where it has such a form."""
    if value is None or type(value) in (str, int, float, bool, bytes):
        return value
    if depth > MAX_NESTING:
        raise nesting_error("the list of rows")
    if isinstance(value, Mapping):
        return {str(key): _to_plain_value(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        items = sorted(value, key=str) if isinstance(value, set | frozenset) else value
        return [_to_plain_value(item, depth + 1) for item in items]
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, np.timedelta64):
        return value.astype("timedelta64[us]").tolist()
    if isinstance(value, datetime.timedelta):  # that of pandas is a subclass
        return datetime.timedelta(value.days, value.seconds, value.microseconds)
    if hasattr(value, "tolist"):  # NumPy's and torch's arrays and scalars
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "getpixel"):  # a Pillow image
        content = io.BytesIO()
        format = "PNG" if value.mode in ("1", "L", "LA", "P", "RGB", "RGBA") else "TIFF"
        value.save(content, format, exif=value.getexif())
        return content.getvalue()
    return bytes(value) if isinstance(value, bytearray | memoryview) else value
