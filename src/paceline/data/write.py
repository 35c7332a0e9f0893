"""Write tables a chunk at a time, in such a way that a spreadsheet never runs a cell as a formula."""

import contextlib
import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from itertools import chain
from typing import IO, Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from paceline import notices, storage
from paceline.data.cells import arrow
from paceline.data.cells.numbers import is_number
from paceline.data.cells.text import as_text, format_cell, matches
from paceline.errors import PacelineError, escape_controls, pluralize, quote_all

_FORMULA_START = r"^\s*[-=+@＝＋－＠]"
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH = 1_048_576, 16_384, 32_767


class TableWriter(Protocol):
    def write(self, rows: pa.Table) -> None:
        """Add rows. Every call has the same columns."""

    def finish(self) -> None:
        """Complete the output, and warn about any cells that had to be changed."""


@contextlib.contextmanager
def open_writer(destination: str | None, *, verbatim: bool = False) -> Iterator[TableWriter]:
    """Open a writer for the format of the file extension, or for CSV on standard output if None or "-".

    A file appears only if the block ends without an error.
    """
    with contextlib.ExitStack() as stack:
        if destination is None or destination == "-":
            sys.stdout.flush()
            writer: TableWriter = _DelimitedWriter(_StandardOutput(), "standard output", verbatim)
        else:
            name = storage.redact(destination)
            stem, suffix = os.path.splitext(storage.name_of(destination).lower())
            if compression := _COMPRESSIONS.get(suffix):
                suffix = os.path.splitext(stem)[1]
            if suffix not in _WRITERS or (compression and suffix in (".parquet", ".xlsx")):
                raise PacelineError(
                    f"{name}: the name does not say which format to write. "
                    f"End it in one of {quote_all(_WRITERS, 10)}."
                )
            file = stack.enter_context(storage.open_atomic(destination))
            if compression:
                file = stack.enter_context(import_module(compression).open(file, "wb"))
            writer = _WRITERS[suffix](file, name, verbatim)
        try:
            yield writer
        except BaseException:
            if isinstance(writer, _ParquetWriter | _ExcelWriter):  # These hold resources until closed.
                with contextlib.suppress(Exception):
                    writer.finish()
            raise
        writer.finish()


class _StandardOutput:
    """A binary stream to standard output that writes UTF-8 whatever the locale."""

    def write(self, content: bytes) -> None:
        if sys.stdout.isatty():
            content = escape_controls(content.decode()).encode()
        if hasattr(sys.stdout, "buffer"):
            sys.stdout.buffer.write(content)
            sys.stdout.buffer.flush()
        else:
            sys.stdout.write(content.decode())


class _DelimitedWriter:
    def __init__(
        self, file: IO[bytes] | _StandardOutput, name: str, verbatim: bool, delimiter: str = ","
    ) -> None:
        self._file, self._name, self._verbatim, self._delimiter = file, name, verbatim, delimiter
        self._started = False
        self._escaped_cells = 0

    def write(self, rows: pa.Table) -> None:
        header = [] if self._started else [self._format_cells(arrow.strings(rows.column_names))]
        body = zip(*map(self._format_cells, rows.columns), strict=True)
        self._started = True
        self._file.write("".join(map(self._format_line, chain(header, body))).encode())

    def finish(self) -> None:
        if self._escaped_cells:
            notices.warn(
                f"{self._name}: put an apostrophe before {pluralize(self._escaped_cells, 'cell')} that a "
                "spreadsheet would run as a formula. To write every cell as it is, pass --verbatim, or write "
                "JSON Lines or Parquet."
            )

    def _format_line(self, cells: Sequence[str]) -> str:
        """Join cells into a line. An empty line is written as two quotes, so that it is still a row."""
        return (self._delimiter.join(cells) or '""') + "\n"

    def _format_cells(self, array: pa.Array) -> list[str]:
        """Return a column's cells as text, with formulas escaped and quotes added where needed."""
        text = _format_column(array)
        cells = [cell or "" for cell in text.to_pylist()]
        if not self._verbatim and not (arrow.is_number(array.type) or pa.types.is_temporal(array.type)):
            for row in np.flatnonzero(matches(text, _FORMULA_START)):
                # A spreadsheet leaves signed numbers and bare signs as they are.
                if cells[row].strip().strip("-+") and not is_number(cells[row]):
                    cells[row] = "'" + cells[row]
                    self._escaped_cells += 1
        # Where a spreadsheet splits at semicolons, one inside an unquoted cell could start a formula.
        for row in np.flatnonzero(matches(text, rf'["\r\n{self._delimiter}]|[;\t]\s*[-=+@]')):
            cells[row] = '"' + cells[row].replace('"', '""') + '"'
        return cells


class _JsonWriter:
    def __init__(self, file: IO[bytes], name: str, verbatim: bool, as_array: bool = False) -> None:
        self._file, self._as_array = file, as_array
        self._started = False

    def write(self, rows: pa.Table) -> None:
        for values in zip(*map(_to_json_values, rows.columns), strict=True):
            row = dict(zip(rows.column_names, values, strict=True))
            line = json.dumps(row, ensure_ascii=False, default=format_cell)
            before = (",\n" if self._started else "[\n") if self._as_array else ""
            self._file.write(f"{before}{line}{'' if self._as_array else chr(10)}".encode())
            self._started = True

    def finish(self) -> None:
        if self._as_array:
            self._file.write(b"\n]\n" if self._started else b"[]\n")


class _ParquetWriter:
    def __init__(self, file: IO[bytes], name: str, verbatim: bool) -> None:
        self._file, self._name = file, name
        self._writer: Any = None

    def write(self, rows: pa.Table) -> None:
        from pyarrow.parquet import ParquetWriter

        if self._writer is None:
            fields = [f.with_type(pa.string()) if pa.types.is_null(f.type) else f for f in rows.schema]
            self._writer = ParquetWriter(self._file, pa.schema(fields))
        try:
            self._writer.write_table(rows.cast(self._writer.schema))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise PacelineError(
                f"{self._name}: a column changes its type from one input file to the next ({error}). "
                "Write JSON Lines or CSV."
            ) from None

    def finish(self) -> None:
        if self._writer is None:
            self.write(pa.Table.from_arrays([], []))
        self._writer.close()


class _ExcelWriter:
    def __init__(self, file: IO[bytes], name: str, verbatim: bool) -> None:
        import xlsxwriter

        self._name = name
        self._book = xlsxwriter.Workbook(file, {"constant_memory": True, "use_zip64": True})
        self._sheet = self._book.add_worksheet()
        self._row = 0
        self._truncated_cells = 0

    def write(self, rows: pa.Table) -> None:
        if max(self._row, 1) + rows.num_rows > _SHEET_ROWS or rows.num_columns > _SHEET_COLUMNS:
            raise PacelineError(
                f"{self._name}: a sheet holds at most {_SHEET_ROWS:,} rows and "
                f"{_SHEET_COLUMNS:,} columns. Write CSV or Parquet."
            )
        if not self._row:
            self._write_row(rows.column_names)
        for values in zip(*map(_to_sheet_values, rows.columns), strict=True):
            self._write_row(values)

    def finish(self) -> None:
        from xlsxwriter.exceptions import FileCreateError

        try:
            self._book.close()
        except FileCreateError as error:
            raise error.args[0] from None  # This is the underlying OSError, which `storage` explains.
        if self._truncated_cells:
            notices.warn(
                f"{self._name}: cut {pluralize(self._truncated_cells, 'cell')} to the {_CELL_LENGTH:,} "
                "characters that a sheet allows."
            )

    def _write_row(self, values: Sequence[Any]) -> None:
        for column, value in enumerate(values):
            if isinstance(value, bool):
                self._sheet.write_boolean(self._row, column, value)
            elif isinstance(value, int | float) and abs(value) < (1e15 if type(value) is int else math.inf):
                self._sheet.write_number(self._row, column, value)
            elif text := format_cell(value):
                self._truncated_cells += len(text) > _CELL_LENGTH
                if text.startswith("<r>") and text.endswith("</r>"):  # The library would take it for XML.
                    fragments = text[:1], text[1:2], text[2:_CELL_LENGTH]
                    self._sheet.write_rich_string(self._row, column, *fragments)
                else:
                    self._sheet.write_string(self._row, column, text)
        self._row += 1


def _format_column(column: pa.ChunkedArray) -> pa.Array:
    """Return the cells as text. A time keeps its zone's offset, since a model reads the local hour."""
    if pa.types.is_timestamp(column.type) and column.type.tz not in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):  # This machine may not know the zone.
            text = pc.strftime(arrow.contiguous(column), "%Y-%m-%d %H:%M:%S%z")
            return pc.replace_substring_regex(text, r"(?:\.0+)?([-+]\d\d)(\d\d)$", r"\1:\2")
    return as_text(column)


def _to_json_values(column: pa.ChunkedArray) -> list[Any]:
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        # Convert through text, so that a float32 0.1 is not written as 0.10000000149.
        return [_replace_non_finite(float(cell)) if cell else None for cell in as_text(column).to_pylist()]
    if pa.types.is_temporal(column.type):
        return _format_column(column).to_pylist()
    nested = pa.types.is_nested(column.type) or arrow.is_tensor(column.type)
    return _replace_non_finite(column.to_pylist()) if nested else column.to_pylist()


def _replace_non_finite(value: Any) -> Any:
    """Replace NaN and infinity with None, inside lists and structs too."""
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _to_sheet_values(column: pa.ChunkedArray) -> list[Any]:
    """Return cells for a spreadsheet. Numeric text becomes a number, unless it is a code such as 007."""

    def is_plain_number(cell: str) -> bool:
        return len(cell.lstrip("-")) <= (18 if "." in cell else 15) and bool(_PLAIN_NUMBER.fullmatch(cell))

    is_text, values = arrow.is_text(column.type), _to_json_values(column)
    return [float(cell) if is_text and cell and is_plain_number(cell) else cell for cell in values]


_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
_WRITERS: dict[str, Callable[[IO[bytes], str, bool], TableWriter]] = {
    ".csv": _DelimitedWriter,
    ".tsv": partial(_DelimitedWriter, delimiter="\t"),
    ".jsonl": _JsonWriter,
    ".ndjson": _JsonWriter,
    ".json": partial(_JsonWriter, as_array=True),
    ".parquet": _ParquetWriter,
    ".xlsx": _ExcelWriter,
}
