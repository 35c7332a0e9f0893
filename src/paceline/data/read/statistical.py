"""Reads Stata, SPSS and SAS files, with their value labels, dates and missing values."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from paceline import notices, storage
from paceline.data.cells import arrow
from paceline.data.cells.text import format_cell
from paceline.data.read.columnar import build_typed_part
from paceline.data.read.files import File, translate_errors
from paceline.data.read.table import Part, ReadRequest
from paceline.errors import import_extra

_BATCH_CELLS = 5_000_000  # the library makes a Python object of each cell
_DAY = 86_400  # seconds
# Each program counts time from its own epoch, in a unit that only the display format tells.
_EPOCHS = {"Stata": "1960-01-01", "SAS": "1960-01-01", "SPSS": "1582-10-14"}
_SECONDS_PER_UNIT: dict[str, dict[str, float]] = {
    "Stata": {r"%-?t[cC]": 0.001, r"%-?t?d": _DAY},
    "SPSS": {r"[AEJS]?DATE|YMDHMS|QYR|MOYR|WKYR": 1},
    "SAS": {
        r"DATETIME|DATEAMPM|MDYAMPM|NLDATM|DT[A-Z]|EURDFDT|(B|E|IS)8601D[NTXZ]": 1,
        r"(NL|WEEK|WORD)?DAT[EX]|DDMMYY|MMDDYY|YYMM|MMYY|MONYY|YYMON|YYQ|JULIAN|EURDF|(B|E|IS)8601DA": _DAY,
    },
}
_DURATION = re.compile(r"([DM]?TIME(AMPM)?|HHMM|MMSS|TOD|(B|E|IS)8601TM)[\d.]*")
_STATA_MONTHS_PER_UNIT = {"m": 1, "q": 3, "h": 6}


def open_stata(file: File, request: ReadRequest) -> Part:
    return _read_table(file, request, "Stata", "read_dta")


def open_spss(file: File, request: ReadRequest) -> Part:
    return _read_table(file, request, "SPSS", "read_sav" if file.head(3) == b"$FL" else "read_por")


def open_sas(file: File, request: ReadRequest) -> Part:
    return _read_table(file, request, "SAS", "read_xport" if file.head(6) == b"HEADER" else "read_sas7bdat")


def _read_table(file: File, request: ReadRequest, program: str, reader: str) -> Part:
    """Read the whole table into memory, since the library is too slow for a pass each time."""
    pyreadstat = import_extra("pyreadstat", "stats", f"{file.name}: reading a {program} file")
    options = {"output_format": "dict", "disable_datetime_conversion": True}
    encoding = (
        {"encoding": request.options.encoding} if request.options.encoding and reader != "read_por" else {}
    )
    with file.open_seekable(program) as stream:

        def read(**rows: Any) -> tuple[dict[str, list[Any]], Any]:
            stream.seek(0)
            return getattr(pyreadstat, reader)(stream, **options, **encoding, **rows)

        metadata = read(row_limit=1)[1]
        labels = metadata.variable_value_labels
        if reader == "read_sas7bdat":
            labels = _read_catalog_labels(file, metadata, partial(pyreadstat.read_sas7bcat, **encoding))
        batches = list(_read_batches(read, metadata, labels, program))
    return replace(build_typed_part(file.name, program, batches[0].schema, lambda: batches), decimal=".")


def _read_batches(
    read: Callable[..., Any], metadata: Any, labels: Mapping[str, Mapping[Any, str]], program: str
) -> Iterator[pa.RecordBatch]:
    names, types = metadata.column_names, metadata.readstat_variable_types
    formats, size = metadata.original_variable_types, _BATCH_CELLS // max(len(names), 1) + 1
    start = 0
    while True:
        columns = read(row_offset=start, row_limit=size)[0]
        arrays = [
            _to_arrow(columns[name], types[name], formats.get(name) or "", labels.get(name), program)
            for name in names
        ]
        yield (batch := pa.RecordBatch.from_arrays(arrays, names))
        if len(batch) < size:
            return
        start += size


def _to_arrow(
    values: list[Any], stored_type: str, format: str, labels: Mapping[Any, str] | None, program: str
) -> pa.Array:
    """Convert a column to Arrow, applying its date or duration format or its value labels."""
    if stored_type == "string":
        return arrow.strings([labels.get(value, value) for value in values] if labels else values)
    numbers = np.array(values, np.float32 if stored_type == "float" else np.float64)
    present = ~np.isnan(numbers)
    if (seconds := _to_epoch_seconds(np.nan_to_num(numbers).astype(np.float64), format, program)) is not None:
        epoch = np.datetime64(_EPOCHS[program], "s").astype(np.int64)
        return _to_microseconds(seconds + epoch, present).cast(pa.timestamp("us"))
    if _DURATION.fullmatch(format):
        return _to_microseconds(np.nan_to_num(numbers), present).cast(pa.duration("us"))
    # Labels of Stata's missing values .a to .z have letters as keys, and never apply.
    if labels and not all(isinstance(key, str) for key in labels):
        return arrow.strings([labels.get(value) or format_cell(value) for value in values])
    if stored_type.startswith("int"):
        return arrow.from_numpy(np.nan_to_num(numbers).astype(np.int64), present)
    return arrow.from_numpy(numbers, present)


def _to_epoch_seconds(numbers: np.ndarray, format: str, program: str) -> np.ndarray | None:
    """Convert the values of a date format. For any other format, return None."""
    for pattern, unit in _SECONDS_PER_UNIT[program].items():
        if re.match(pattern, format):
            return numbers * unit
    if not (period := re.match(r"%-?t([wmqh])", format)):
        return None
    months, days = numbers * _STATA_MONTHS_PER_UNIT.get(period[1], 0), np.zeros(len(numbers))
    if period[1] == "w":  # Stata's year has exactly 52 weeks
        months, days = numbers // 52 * 12, numbers % 52 * 7
    starts = (np.datetime64("1960-01") + months.astype(np.int64)).astype("datetime64[D]")
    return ((starts - np.datetime64("1960-01-01")).astype(np.int64) + days) * _DAY


def _to_microseconds(seconds: np.ndarray, present: np.ndarray) -> pa.Array:
    return arrow.from_numpy(np.round(seconds.clip(-9e12, 9e12) * 1e6).astype(np.int64), present)


def _read_catalog_labels(
    file: File, metadata: Any, read_catalog: Callable[..., Any]
) -> dict[str, dict[Any, str]]:
    """Return the value labels in a SAS catalog beside the table, named after the table or "formats"."""
    if not metadata.variable_to_label or file.archive or file.spool:
        return {}
    for stem in (os.path.splitext(storage.name_of(file.location))[0], "formats"):
        if storage.exists(location := storage.join(storage.parent(file.location), f"{stem}.sas7bcat")):
            name = storage.redact(location)
            with storage.open_binary(location) as stream, translate_errors(name, "SAS catalog"):
                labels = read_catalog(stream, output_format="dict")[1].value_labels
            notices.inform(f"{file.name}: its value labels were read from {name}.")
            formats = {
                column: re.sub(r"[\d.]+$", "", label) for column, label in metadata.variable_to_label.items()
            }
            return {column: labels[format] for column, format in formats.items() if format in labels}
    return {}
