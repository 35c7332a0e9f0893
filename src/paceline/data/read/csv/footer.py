"""Removes what lies under a table and is not data: a row of totals, notes, or empty lines."""

import re
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from paceline import notices
from paceline.data.cells import arrow
from paceline.data.cells.text import matches
from paceline.data.read.csv.header import is_number_or_date
from paceline.data.read.table import Chunk
from paceline.errors import pluralize, quote_all

_TOTAL = re.compile(r"(?i)\s*((grand )?totals?|sum|summe|gesamt|totale|totaal|итого|合计|总计|合計):?\s*")
_NOTE_START = re.compile(
    r"(?i)\s*([*†‡©¹²³]|#+ |\(c\) |[\[(]?\d\d?[\])] \w|\(?\d[\d,]* (rows?|records?)\b|copyright\b"
    r"|-{3,}$|(data )?(sources?|(foot)?notes?|n\.?b\.?|quelle|fuente|fonte|legend|key|last updated) ?\d?:)"
)
MAX_NOTE_ROWS = 100


def without_footer(read: Callable[[], Iterator[Chunk]], every_row: bool) -> Callable[[], Iterator[Chunk]]:
    """Return the same chunks, less the notes, the row of totals and the empty lines that end a file."""
    warn_once = cache(notices.warn)

    def chunks() -> Iterator[Chunk]:
        last, joined_rows = None, 0
        for chunk in filter(len, read()):
            # The notes may begin in one chunk and end in the next.
            if last and joined_rows + len(chunk) <= MAX_NOTE_ROWS and _could_be_notes(chunk).all():
                last, joined_rows = _concat_chunks(last, chunk), joined_rows + len(chunk)
                continue
            if last:
                yield last
            last, joined_rows = chunk, 0
        if last and (start := _find_notes_start(last)) is not None:
            notes = pluralize(len(last) - start, "line")
            first = quote_all([last.rows.column(0)[start].as_py()])
            warn_once(f"{last.place(start)}: left out {notes} of notes below the table, from {first} on.")
            filled = np.flatnonzero(np.any([_mask_filled(column[:start]) for column in last.rows.columns], 0))
            last = last.only(np.arange(len(last)) <= filled.max(initial=-1))
        if last and every_row and last.rows.num_columns == 1:
            is_row = arrow.to_numpy(arrow.contiguous(last.rows.column(0)).is_valid())
            last = last.only(np.arange(len(last)) <= np.flatnonzero(is_row).max(initial=-1))
        if last and _ends_in_totals(last):
            consequence = "so ignore its prediction" if every_row else "so it was left out"
            warn_once(f"{last.place(len(last) - 1)}: this last row holds totals, {consequence}.")
            last = last if every_row else last.only(np.arange(len(last)) < len(last) - 1)
        if last:
            yield last

    return chunks


def _concat_chunks(first: Chunk, second: Chunk) -> Chunk:
    count = len(first)
    return Chunk(
        pa.concat_tables([first.rows, second.rows]),
        lambda row: first.place(row) if row < count else second.place(row - count),
        first.bad | {count + row: reason for row, reason in second.bad.items()},
    )


def _mask_filled(column: pa.ChunkedArray) -> np.ndarray:
    return matches(arrow.contiguous(column), r"\S")


def _could_be_notes(chunk: Chunk, start: int = 0) -> np.ndarray:
    """Return a mask of the rows from `start` on that could be notes.

    A note has the wrong count of cells, or fills only the first column, or the first two of many.
    """
    rows = chunk.rows.slice(start)
    is_sparse = np.full(len(rows), rows.num_columns > 1)
    for column in range(2 if rows.num_columns > 3 else 1, rows.num_columns):
        if not (is_sparse := is_sparse & ~_mask_filled(rows.column(column))).any():
            break
    return is_sparse | np.isin(np.arange(start, len(chunk)), list(chunk.bad))


def _find_notes_start(chunk: Chunk) -> int | None:
    """Return the index at which the trailing rows of prose begin, or None if there are none."""
    if chunk.rows.num_columns < 2 or not _could_be_notes(chunk, len(chunk) - 1)[0]:
        return None
    offset = max(0, len(chunk) - 3 * MAX_NOTE_ROWS)
    data_rows = np.flatnonzero(~_could_be_notes(chunk, offset))
    if len(data_rows) < 2 or len(chunk) - (end := offset + int(data_rows[-1]) + 1) > MAX_NOTE_ROWS:
        return None
    cells = [(cell or "").strip() for cell in chunk.rows.column(0).slice(offset).to_pylist()]
    above = [cells[row] for row in data_rows.tolist()]
    longest, has_markers = max(len(cell.split()) for cell in above), any(map(_NOTE_START.match, above))
    # Where the table itself has sparse rows, such as texts without a label, only a marker identifies a note.
    is_dense = len(data_rows) >= 0.95 * (end - offset) and (longest <= 4 or chunk.rows.num_columns > 2)
    previous = end - 1
    for row in range(end, len(chunk)):
        if not (cell := cells[row - offset]):
            continue
        has_marker = _NOTE_START.match(cell) and not has_markers
        usual_gap = _count_lines_between(chunk, end - 2, end - 1)
        is_set_off = _count_lines_between(chunk, previous, row) > usual_gap
        is_unlike = len(cell.split()) > 2 * longest or (is_set_off and (row in chunk.bad or " " in cell))
        if has_marker or ((is_dense or row in chunk.bad) and is_unlike and not is_number_or_date(cell)):
            return row
        previous = row
    return None


def _count_lines_between(chunk: Chunk, upper: int, lower: int) -> int:
    """Return how many lines apart two rows start, not counting line breaks inside the upper row's cells."""
    first, second = (int(chunk.place(row).rpartition(":")[2]) for row in (upper, lower))
    return second - first - sum((column[upper].as_py() or "").count("\n") for column in chunk.rows.columns)


def _ends_in_totals(chunk: Chunk) -> bool:
    """Return whether the last row is a word such as "Total" followed by numbers."""
    last_row = ((column, column[-1].as_py()) for column in chunk.rows.columns)
    filled = [(column, cell) for column, cell in last_row if cell and cell.strip()]
    cells = [cell for _, cell in filled]
    if len(cells) < 2 or not _TOTAL.fullmatch(cells[0]) or not all(map(is_number_or_date, cells[1:])):
        return False
    # In a table of two columns, "Total,1" could be a text and its label. But a label would recur.
    unique = filled[:1] if len(filled) < chunk.rows.num_columns else filled[:2]
    return all(pc.index(column, arrow.string(cell)).as_py() == len(chunk) - 1 for column, cell in unique)
