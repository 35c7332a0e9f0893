"""Reads CSV, TSV and other delimited text, a block at a time."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from paceline import notices
from paceline.data.cells import arrow
from paceline.data.read.csv.dialect import ParsedSample
from paceline.data.read.csv.footer import without_footer
from paceline.data.read.csv.header import Header, find_header
from paceline.data.read.csv.records import WHITE_SPACE, CsvRecord, Dialect, parse_records
from paceline.data.read.decoding import TextFile, count_lines, decode_lossless, is_damaged, last_line_end
from paceline.data.read.limits import CHUNK_BYTES, MAX_ROW_BYTES, row_too_long
from paceline.data.read.table import Chunk, Part, ReadRequest, column_names, locate_by_line
from paceline.errors import pluralize
from paceline.process import usable_cores

_DELIMITER_NAMES = {",": "commas", "\t": "tabs", ";": "semicolons", WHITE_SPACE: "white space"}
_NO_DELIMITER = "\x1e"  # pyarrow needs one; a block that holds it is parsed the slow way
_UNCLOSED_QUOTE_REASON = (
    "a quote opens a cell and never closes, so the row is truncated or the quote is a stray one"
)
_SWALLOWED_ROWS_REASON = (
    "a quoted cell runs over whole rows, which stray quotes would explain (data.read.quote=none)"
)


def open_delimited(
    text: TextFile, parsed: ParsedSample, skipped_lines: int, request: ReadRequest, names: Sequence[str] = ()
) -> Part:
    """Find the header of a delimited file, and return the part that reads its rows.

    `parsed` is a sample of the text after its first `skipped_lines` lines. `names` stand in for a header.
    """
    rows, dialect = parsed.rows, parsed.dialect
    blank_above = [False, *(row.line > _line_after(above) for above, row in pairwise(rows))]
    if names:
        header = Header(column_names(names, text.name), 0, None, 0, len(names))
    else:
        header = find_header([row.cells for row in rows], blank_above, text.name, request)
    body = rows[header.first_row :]
    padded = sum(row.padded for row in body)
    trim = padded > 0.8 * len(body) > 0 if request.options.trim is None else request.options.trim
    skipped_lines += _line_after(rows[header.first_row - 1]) if header.first_row else rows[0].line
    # In a single column an empty line is an empty cell, unless the whole file is double-spaced.
    empty_lines = request.every_row and header.width == 1 and not all(blank_above[1:])
    quotes_seen = parsed.quoted > 0
    reader = _Reader(text, dialect, header, skipped_lines, trim, quotes_seen, request.every_row, empty_lines)
    delimiter = dialect.delimiter
    details = [
        *header.details(),
        {None: "quotes are text", "'": "single quotes"}.get(dialect.quote, ""),
        "backslash escapes" if dialect.backslash else "",
        "cells trimmed" if trim else "",
    ]
    delimiter_name = _DELIMITER_NAMES.get(delimiter, repr(delimiter))
    kind = f"text delimited by {delimiter_name}" if delimiter else "text in one column"
    description = text.describe(kind, *details)
    read = without_footer(reader.chunks, request.every_row)
    return Part(text.name, header.columns, description, read, decimal={",": ".", ";": ","}.get(delimiter))


def _line_after(record: CsvRecord) -> int:
    """Return the number of the line after a record, which may span several lines."""
    return record.line + 1 + count_lines(" ".join(record.cells).encode(errors="replace"))


@dataclass
class _Reader:
    """Parses a delimited file into chunks, with pyarrow where a block is regular and in Python otherwise."""

    text: TextFile
    dialect: Dialect
    header: Header
    skipped_lines: int
    trim: bool
    quotes_seen: bool  # whether the sample showed that the file quotes its cells
    keeps_empty_rows: bool
    keeps_empty_lines: bool
    reported_overflow: bool = False

    def chunks(self) -> Iterator[Chunk]:
        """Yield the file's chunks in order, parsing several at once in a thread pool."""
        threads = min(usable_cores(), pa.cpu_count(), 8)
        with ThreadPoolExecutor(threads) as pool:
            pending: deque[Future[Chunk]] = deque()
            for job in self._split_into_jobs():
                pending.append(pool.submit(job))
                if len(pending) > threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def _split_into_jobs(self) -> Iterator[Callable[[], Chunk]]:
        """Cut the text between records, and yield a function for each block that parses it by itself."""
        line, rest = 1, b""
        # Each column of a chunk has a fixed cost later on, so a wide table gets larger chunks.
        for block in self.text.blocks(CHUNK_BYTES * min(1 + self.header.width // 400, 8)):
            if len(rest) + len(block.partition(b"\n")[0]) > MAX_ROW_BYTES:
                raise row_too_long(f"{self.text.name}:{line}")
            block = rest + block if rest else block
            end = last_line_end(block)
            if line <= self.skipped_lines:
                above = block[:end].splitlines(keepends=True)[: self.skipped_lines - line + 1]
                size = sum(map(len, above))
                line, block, end = line + len(above), block[size:], end - size
            cut = _find_regular_end(block, end, self.dialect)
            if cut is None:
                content = decode_lossless(block[:end])
                records = list(parse_records(content, self.dialect, width=self.header.width, final=False))
                cut = len(content[: records[-1].end].encode("utf-8", "surrogateescape")) if records else 0
                yield partial(self._build_chunk, records, line)
            elif cut:
                yield partial(self._parse_with_arrow, block, cut, line)
            rest = block[cut:]
            line += count_lines(block) - count_lines(rest)
        if line > self.skipped_lines and (rest := rest.rstrip(b"\x1a")):
            yield partial(self._parse_in_python, rest, line)

    def _parse_with_arrow(self, block: bytes, size: int, line: int) -> Chunk:
        """Parse regular text with pyarrow. Anything out of the ordinary goes to the slow parser."""
        columns, dialect = self.header.columns, self.dialect
        names = [str(i) for i in range(self.header.width)]
        try:
            rows = csv.read_csv(
                pa.BufferReader(pa.py_buffer(block).slice(0, size)),
                csv.ReadOptions(column_names=names, use_threads=False, block_size=size + 1),
                csv.ParseOptions(
                    delimiter=dialect.delimiter or _NO_DELIMITER,
                    quote_char=dialect.quote or False,
                    ignore_empty_lines=not self.keeps_empty_lines,
                ),
                csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            return self._parse_in_python(block[:size], line)
        arrays = [arrow.contiguous(column) for column in rows.columns]
        unnamed = any(arrow.to_numpy(pc.binary_length(array)).any() for array in arrays[len(columns) :])
        is_irregular = unnamed or b"\0" in block or self._has_blank_or_header_rows(arrays)
        if is_irregular or self._may_swallow_rows(block, arrays):
            return self._parse_in_python(block[:size], line)
        lines = cache(lambda: line + _find_record_lines(block[:size], rows.num_rows, dialect))
        return Chunk(self._build_table(arrays[: len(columns)]), lambda i: f"{self.text.name}:{lines()[i]}")

    def _has_blank_or_header_rows(self, arrays: list[pa.Array]) -> bool:
        """Return whether any row is blank, or may repeat the header."""
        blank = arrays
        for position in range(len(arrays)):
            empty = arrow.to_numpy(pc.binary_length(blank[position])) == 0
            empty |= arrow.to_numpy(pc.utf8_is_space(blank[position]))
            if not empty.any():
                break
            if not empty.all():
                blank = [array.filter(arrow.from_numpy(empty)) for array in blank]
        else:
            return True
        if self.header.cells is None or len(self.header.cells) != len(arrays) or len(arrays) == 1:
            return False
        return pc.index(arrays[-1], arrow.string(self.header.cells[-1])).as_py() >= 0

    def _may_swallow_rows(self, block: bytes, arrays: list[pa.Array]) -> bool:
        """Return whether a cell spans lines though the sample had no quoting, a sign of stray quotes."""
        if self.quotes_seen or not self.dialect.quote or self.dialect.quote.encode() not in block:
            return False
        return any(pc.any(pc.match_substring(array, "\n")).as_py() for array in arrays)

    def _parse_in_python(self, block: bytes, line: int) -> Chunk:
        records = parse_records(decode_lossless(block), self.dialect, width=self.header.width)
        return self._build_chunk(list(records), line)

    def _build_chunk(self, records: list[CsvRecord], line: int) -> Chunk:
        """Build a chunk from records, skipping repeated headers and marking the unreadable rows."""
        count = len(self.header.columns)
        rows: list[Sequence[str | None]] = []
        lines: list[int] = []
        bad: dict[int, str] = {}
        for record in records:
            cells = record.cells
            if record.blank:
                if not (self.keeps_empty_rows if len(cells) > 1 else self.keeps_empty_lines):
                    continue
                rows.append([None] * count)
            elif self._repeats_header(cells):
                continue
            elif reason := self._find_problem(record):
                bad[len(rows)] = reason
                rest = self.dialect.delimiter.join(cells[count - 1 :])  # so that no cell is lost
                rows.append([*cells[: count - 1], rest, *[None] * (count - 1)][:count])
            else:
                rows.append(self._fit_to_columns(cells, line + record.line))
            lines.append(line + record.line)
        arrays = [arrow.strings(column) for column in zip(*rows, strict=True)] or [arrow.strings([])] * count
        return Chunk(self._build_table(arrays), locate_by_line(self.text.name, lines), bad)

    def _repeats_header(self, cells: list[str]) -> bool:
        """Return whether a row repeats the header, as it does in files that were concatenated."""
        if self.header.cells is None or len(cells) == 1 or cells[1:] != self.header.cells[1:]:
            return False
        first = decode_lossless(cells[0].encode(errors="surrogateescape"), "utf-8-sig")
        return first == self.header.cells[0] and not all(map(str.isdigit, cells))

    def _find_problem(self, record: CsvRecord) -> str | None:
        """Return the reason why a record is unreadable, or None if it is fine."""
        cells, count = record.cells, len(self.header.columns)
        if is_damaged("".join(cells)):
            return self.text.describe_damage()
        if record.unclosed and (self.quotes_seen or len(cells) != count):
            return _UNCLOSED_QUOTE_REASON
        if record.quoted and not self.quotes_seen and self._holds_rows(cells):
            return _SWALLOWED_ROWS_REASON
        spills = self.header.spill and len(cells) <= self.header.width
        if len(cells) < count or (not spills and any(cell.strip() for cell in islice(cells, count, None))):
            reason = f"this row has {pluralize(len(cells), 'cell')} where {count:,} are expected"
            hint = ", perhaps because a cell with a delimiter in it is not quoted"
            return reason + hint if len(cells) > count else reason
        return None

    def _holds_rows(self, cells: list[str]) -> bool:
        """Return whether a record's text is really several lines, each with a full row of cells."""
        lines = self.dialect.delimiter.join(cells).split("\n")
        widths = {len(self.dialect.split(line)) for line in lines}
        return len(cells) > 1 and len(lines) > 2 and widths == {len(cells)}

    def _fit_to_columns(self, cells: list[str], line: int) -> list[str]:
        """Return one cell for each column, joining any overflow into the last."""
        count = len(self.header.columns)
        if len(cells) == count:
            return cells
        if not (rest := [cell for cell in cells[count:] if cell.strip()]):
            return cells[:count]
        if not self.reported_overflow:
            self.reported_overflow = True
            notices.inform(
                f"{self.text.name}:{line}: here and in any rows like it, the text of "
                f'"{self.header.columns[-1]}" spills into columns that have no name. It was joined again.'
            )
        return [*cells[: count - 1], self.dialect.delimiter.join([cells[count - 1], *rest])]

    def _build_table(self, arrays: list[pa.Array]) -> pa.Table:
        if self.trim:
            arrays = [pc.utf8_trim(array, " \t\xa0") for array in arrays]
        return pa.Table.from_arrays(arrays, self.header.columns)


def _find_regular_end(block: bytes, end: int, dialect: Dialect) -> int | None:
    """Return where the last whole record before `end` ends, or None if pyarrow cannot parse the block.

    pyarrow needs a one-byte delimiter, no comments, and quotes that all follow RFC 4180.
    """
    delimiter = dialect.delimiter
    if len(delimiter.encode()) > 1 or delimiter in (WHITE_SPACE, dialect.quote, "\n", "\r", "\0"):
        return None
    if dialect.comment and dialect.comment[0].encode() in block:
        return None
    if not dialect.quote or dialect.quote.encode() not in block:
        return end
    if dialect.backslash:
        return None
    codes = np.frombuffer(block, np.uint8, end)
    quotes = np.flatnonzero(codes == ord(dialect.quote))
    # A doubled quote counts as one that closes and one that opens, so all of them alternate.
    opening, closing = quotes[0::2], quotes[1::2]
    is_boundary = np.zeros(256, bool)
    is_boundary[list(f"\r\n{delimiter}{dialect.quote}".encode())] = True
    # The text ends in a line end, so that is what position -1 finds before a quote at the very start.
    if not (is_boundary[codes[opening - 1]].all() and is_boundary[codes[closing + 1]].all()):
        return None
    while (before := int(np.searchsorted(quotes, end))) % 2:
        end = last_line_end(block, int(quotes[before - 1]) + 1)
    return end


def _find_record_lines(text: bytes, count: int, dialect: Dialect) -> np.ndarray:
    """Return the line, from 0, on which each of the `count` records of regular text starts."""
    if count_lines(text) == count:
        return np.arange(count)
    lines = text.splitlines()
    quotes = np.array([line.count(dialect.quote.encode()) if dialect.quote else 0 for line in lines])
    outside = (np.cumsum(quotes) - quotes) % 2 == 0
    return np.flatnonzero(outside & np.array([bool(line) for line in lines]))
