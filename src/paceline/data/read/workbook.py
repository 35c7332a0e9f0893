"""Reads a sheet of an Excel or OpenDocument workbook, as text cells.

Sheets are outlined before they are loaded. The library takes memory for the whole rectangle around a sheet's
cells, and ends the process if there is not enough.
"""

import contextlib
import io
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from typing import IO, Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from paceline import notices
from paceline.children import Child
from paceline.data.cells import arrow
from paceline.data.cells.text import as_text, clean_cells
from paceline.data.read.csv.footer import without_footer
from paceline.data.read.csv.header import find_header
from paceline.data.read.files import EmptyFile, File, open_zip
from paceline.data.read.limits import CHUNK_BYTES, CHUNK_ROWS, MAX_SHEET_CELLS, SHEET_CELL_BYTES
from paceline.data.read.table import Chunk, Part, ReadRequest, column_key
from paceline.errors import PacelineError, quote_all, suggest
from paceline.process import usable_memory

_COLUMN = re.compile(rb""" r=["']([A-Z]+)\d[^>/]*+>""")  # of a cell that is not only formatted
_ROW = re.compile(rb"""(?s).* r=["'][A-Z]+(\d+)[^>/]*+>""")
_MERGED = re.compile(rb"""mergeCell ref=["']([A-Z]+)(\d+):[A-Z]+(\d+)""")


@dataclass(frozen=True)
class Outline:
    """Holds how far a sheet reaches, and which of its cells are merged."""

    columns: range  # from the first that has a cell to the last
    merged: list[tuple[int, int, int]]  # a column, and its first and last row; all count from 0


def open_workbook(file: File, request: ReadRequest) -> Part:
    """Open one sheet. It is held in memory, since a sheet cannot have much over a million rows."""
    import fastexcel

    with file.open_seekable("workbook") as stream, _guard_fastexcel():
        outlines = outline_sheets(content := stream.read(), file.name, request.options.sheet)
        sheet, arrays = _choose_sheet(fastexcel.read_excel(content), file.name, request)
    filled = np.array([arrow.to_numpy(clean_cells(array).is_valid()) for array in arrays])
    filled[:, : request.options.skip_rows or 0] = False
    row_indices = np.flatnonzero(filled.any(axis=0))
    if not len(row_indices):
        raise PacelineError(f'{file.name}: nothing is left of sheet "{sheet}". Lower data.read.skip_rows.')
    used_columns, sample = list(map(np.any, filled)), arrow.from_numpy(row_indices[:400])
    first_rows = zip(
        *(array.take(sample).to_pylist() for array in compress(arrays, used_columns)), strict=True
    )
    top = [[cell or "" for cell in row] for row in first_rows]
    header = find_header(top, [False, *(np.diff(row_indices[:400]) > 1)], file.name, request)
    start = row_indices[header.first_row - 1] + 1 if header.first_row else row_indices[0]
    arrays = list(compress(_fill_merged_cells(arrays, outlines.get(sheet), start, file.name), used_columns))
    # Unlike a line of text, a sheet has no cells that fell out of a column: what has no name is a column too.
    columns = header.columns + [f"column_{i + 1}" for i in range(len(header.columns), len(arrays))]
    row_indices = (
        np.arange(start, row_indices[-1] + 1) if request.every_row else row_indices[header.first_row :]
    )
    body = {
        name: array.take(arrow.from_numpy(row_indices)) for name, array in zip(columns, arrays, strict=True)
    }
    named = {name for name, cell in zip(columns, header.cells or (), strict=False) if cell.strip()}
    body = {name: array for name, array in body.items() if name in named or array.null_count < len(array)}
    rows = pa.Table.from_arrays(list(body.values()), list(body))

    def build_chunk(start: int) -> Chunk:
        return Chunk(rows.slice(start, CHUNK_ROWS), lambda i: f"{file.name}:{row_indices[start + i] + 1}")

    description = ", ".join([f'workbook, sheet "{sheet}"', *header.details()])
    read = without_footer(lambda: map(build_chunk, range(0, rows.num_rows, CHUNK_ROWS)), request.every_row)
    return Part(file.name, list(body), description, read, decimal=".")


def _fill_merged_cells(
    arrays: list[pa.Array], outline: Outline | None, start: int, name: str
) -> list[pa.Array]:
    """Copy the value of each vertically merged cell, which only its first row holds, to all of its rows."""
    if outline is None or len(arrays) != len(outline.columns):
        if any(array[start:][:1].null_count == 0 < len(array) / 2 < array.null_count for array in arrays):
            notices.warn(f"{name}: a column is mostly empty. If it has merged cells, save the file as .xlsx.")
        return arrays
    source_rows: dict[int, np.ndarray] = defaultdict(lambda: np.arange(len(arrays[0])))
    for column, top, bottom in outline.merged:
        if column in outline.columns and top >= start:
            source_rows[outline.columns.index(column)][top : bottom + 1] = top
    return [
        array.take(arrow.from_numpy(source_rows[i])) if i in source_rows else array
        for i, array in enumerate(arrays)
    ]


def _choose_sheet(book: Any, name: str, request: ReadRequest) -> tuple[str, list[pa.Array]]:
    """Return the name and columns of the sheet that the user set, or else of the best one.

    A visible sheet is preferred, then one with more of the expected columns, then one with more cells.
    """
    configured = request.options.sheet
    if configured and configured not in book.sheet_names:
        raise PacelineError(
            f'{name}: there is no sheet "{configured}". {suggest(configured, book.sheet_names)}'
        )
    expected = {column_key(column) for column in request.expected}
    best: tuple[tuple[bool, int, int], str, list[pa.Array]] | None = None
    others = []
    for sheet in [configured] if configured else book.sheet_names:
        loaded = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string")
        arrays = [as_text(array) for array in loaded.to_arrow().columns]
        if cells := sum(len(array) - array.null_count for array in arrays):
            matched = expected & {
                column_key(cell or "") for array in arrays for cell in array[:50].to_pylist()
            }
            rank = (loaded.visible == "visible", len(matched), cells)
            others.append(sheet)
            if best is None or rank > best[0]:
                best = (rank, sheet, arrays)
        del loaded  # it holds every cell, as the next load will
    if best is None:
        what = "sheet" if configured else "workbook"
        raise EmptyFile(f"{name}: this {what} is empty. Check that it was saved in full.")
    _, sheet, arrays = best
    others.remove(sheet)
    if others:
        notices.warn(
            f'{name}: read the sheet "{sheet}", and not {quote_all(others)}. To choose, set data.read.sheet.'
        )
    return sheet, _restore_exact_numbers(book, sheet, arrays, request.options.decimal or ".")


def _restore_exact_numbers(book: Any, sheet: str, arrays: list[pa.Array], decimal: str) -> list[pa.Array]:
    """Return the columns with numbers at full precision, since the library's text has nine decimals."""
    floats = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="float").to_arrow().columns
    exact = []
    for text, values in zip(arrays, floats, strict=True):
        text = pc.replace_substring_regex(text, r"^(\d{4}-\d\d-\d\d) 00:00:00$", r"\1")
        exact_text = pc.replace_substring(as_text(values), ".", decimal)
        numbers = arrow.to_numpy(values)
        rounded = arrow.to_numpy(pc.match_substring_regex(text, r"^-?(0|[1-9]\d*)(\.\d*[1-9])?$"))
        rounded = rounded & (numbers != np.floor(numbers)) & arrow.to_numpy(exact_text.is_valid())
        exact.append(pc.if_else(arrow.from_numpy(rounded), exact_text, text))
    return exact


@contextlib.contextmanager
def _guard_fastexcel() -> Iterator[None]:
    """Silence the library's warning for each empty column, and turn its Rust panics into `ValueError`."""
    logging.getLogger("fastexcel").setLevel(logging.ERROR)
    try:
        yield
    except BaseException as error:
        if type(error).__name__ == "PanicException":
            raise ValueError(str(error)) from None
        raise


def outline_sheets(content: bytes, name: str, only: str | None) -> dict[str, Outline]:
    """Return the outline of each sheet of an .xlsx file, or of `only` one, raising if a sheet is too large.

    Other zipped workbooks are only checked against the limit. An .xls sheet cannot be large.
    """
    if not content.startswith(b"PK"):
        return {}
    archive = open_zip(io.BytesIO(content), name)
    limit = int(min(MAX_SHEET_CELLS, round(usable_memory() / SHEET_CELL_BYTES, -6)))
    if "xl/workbook.xml" not in archive.namelist():
        with Child("paceline.data.sheet_size", limit * SHEET_CELL_BYTES, only) as child:
            with contextlib.suppress(BrokenPipeError), child.stdin:
                child.stdin.write(content)
            cells = int(child.answers().read() or 0)
            if child.process.wait() < 0 or "exceeds" in child.output() or cells > limit:
                raise _make_size_error(name, limit)
        return {}
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    paths = {link.get("Id"): "xl/" + link.get("Target", "").lstrip("/").removeprefix("xl/") for link in links}
    outlines = {}
    for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/*"):
        path = next((paths.get(link) for key, link in sheet.items() if key.endswith("}id")), None)
        if path and path in archive.namelist() and only in (None, sheet.get("name")):
            with archive.open(path) as stream:
                outlines[sheet.get("name", "")] = _scan_sheet(stream, name, limit)
    return outlines


def _scan_sheet(stream: IO[bytes], name: str, limit: int) -> Outline:
    """Scan a sheet's XML for its used columns and merged cells.

    The size that a sheet declares is of no use: it counts cells that are only formatted, or is wrong.
    """
    columns: set[int] = set()
    merged, rows, block = [], 0, b""
    while more := stream.read(CHUNK_BYTES):
        block = block[max(block.rfind(b"<"), len(block) - 200) :] + more  # a tag may have been cut
        if letters := set(_COLUMN.findall(block)):
            columns |= set(map(_parse_column_letters, letters))
            rows = max(rows, int(last[1]) if (last := _ROW.match(block)) else 0)
            if (max(columns) + 1 - min(columns)) * rows > limit:
                raise _make_size_error(name, limit)
        merged += [
            (_parse_column_letters(column), int(top) - 1, int(end) - 1)
            for column, top, end in _MERGED.findall(block)
        ]
    return Outline(range(min(columns, default=0), max(columns, default=-1) + 1), merged)


def _parse_column_letters(letters: bytes) -> int:
    """Return the index, from 0, of a column with letters such as "AB"."""
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters))) - 1


def _make_size_error(name: str, limit: int) -> PacelineError:
    return PacelineError(
        f"{name}: a sheet spans more than {limit:,} cells, which is the limit with the memory here. "
        "Delete any stray cell far from the table, or save it as CSV."
    )
