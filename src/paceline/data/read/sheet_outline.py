"""Finds how far a workbook's sheets reach and which cells are merged, before they are loaded.

The library takes memory for the whole rectangle around a sheet's cells, and ends the process if there is not
enough.
"""

import contextlib
import io
import re
from dataclasses import dataclass
from typing import IO
from xml.etree import ElementTree

from paceline.children import Child
from paceline.data.read.files import open_zip
from paceline.data.read.limits import CHUNK_BYTES, MAX_SHEET_CELLS, SHEET_CELL_BYTES
from paceline.errors import PacelineError
from paceline.process import usable_memory

_COLUMN = re.compile(rb""" r=["']([A-Z]+)\d[^>/]*+>""")  # of a cell that is not only formatted
_ROW = re.compile(rb"""(?s).* r=["'][A-Z]+(\d+)[^>/]*+>""")
_MERGED = re.compile(rb"""mergeCell ref=["']([A-Z]+)(\d+):[A-Z]+(\d+)""")


@dataclass(frozen=True)
class Outline:
    columns: range  # from the first that has a cell to the last
    merged: list[tuple[int, int, int]]  # a column, and its first and last row; all count from 0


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
