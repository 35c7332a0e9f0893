"""Finds where a table starts among the first rows of a file or sheet, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from paceline import notices
from paceline.data.cells.dates import parse_date
from paceline.data.cells.numbers import is_number
from paceline.data.cells.text import MISSING_MARKS
from paceline.data.read.limits import require_width
from paceline.data.read.table import ReadRequest, column_key, column_names
from paceline.errors import pluralize, quote_all, shorten

Row = Sequence[str]
_MAX_TITLE_ROWS = 100
_BRACKETED = re.compile(r"\s*(\([^\d,\"']{1,20}\)|\[[^\d,\"']{1,20}\])\s*")
_COMMON_NAMES = re.compile("text|labels?|id|class|target|category|sentence|name|date|image")


@dataclass(frozen=True)
class Header:
    """Holds a table's column names, and where its header and data start."""

    columns: list[str]
    first_row: int  # the first row of data, among the rows that were given
    cells: Row | None  # the row of names as it is written, if there is one
    titles: int  # the number of title rows above the table
    width: int  # cells in a row, with any unnamed ones after the last column
    spill: bool = False  # whether those cells hold the rest of the last column's text

    def details(self) -> list[str]:
        """Return phrases about the header and title rows, for the file's description."""
        titles = [f"{pluralize(self.titles, 'title row')} passed over"] if self.titles else []
        return ["no header" if self.cells is None else "header", *titles]


def find_header(rows: Sequence[Row], blank_above: Sequence[bool], name: str, request: ReadRequest) -> Header:
    """Find the header among a file's first rows, skipping titles above it and rows of units below it.

    `rows` are the first rows that are not blank, and `blank_above` tells which have a blank row above.
    """
    options = request.options
    require_width(max(map(len, rows)), name)
    expected = {column_key(column) for column in request.expected}
    start = 0 if options.skip_rows is not None else _count_title_rows(rows, blank_above, expected)
    if options.skip_rows is None and options.header is not False and _is_numbering(rows[start:], expected):
        start += 1
    if start:
        notices.inform(
            f"{name}: passed over {pluralize(start, 'title row')} "
            f'from "{shorten(" ".join(rows[0]).strip(), 40)}" on. If that is data, set data.read.skip_rows.'
        )
    first, body = list(rows[start]), rows[start + 1 :]
    has_header = _is_header(first, body, expected) if options.header is None else options.header
    if not has_header:
        body = rows[start:]
        width = Counter(map(len, body)).most_common(1)[0][0]
        if options.header is None and not any(re.fullmatch(r"column_\d+", column) for column in expected):
            notices.inform(
                f"{name}: the first row looks like data, so the columns are column_1, column_2 and so on. "
                "If it is a header, set data.read.header=true."
            )
        column_count = max(_filled_width(row[:width]) for row in body)
        return Header(column_names([""] * max(column_count, 1), name), start, None, start, width)
    if first[0].startswith("# "):  # as NumPy writes a header
        first[0] = first[0][2:]
    note_rows = 0 if options.skip_rows is not None else _count_note_rows(body)
    if note_rows:
        notices.warn(
            f"{name}: passed over {pluralize(note_rows, 'row')} of units or other names below the header "
            f"({quote_all(filter(None, body[0]), 3)}). If that is data, set data.read.skip_rows."
        )
    elif request.every_row and body and (words := _find_words_above_values(body[0], body[1:])):
        notices.warn(
            f"{name}: the first row has {quote_all(words)} above numbers. If it is units, delete it."
        )
    body = body[note_rows:]
    if _has_row_names(first, body):
        first.insert(0, "")
    named_width = _filled_width(first)
    overflowing = [row for row in body if len(row) <= len(first) and _filled_width(row) > named_width]
    rarely_overflows = 0 < named_width < len(first) and len(overflowing) <= 0.2 * len(body)
    spill = rarely_overflows and _is_text(body, named_width - 1)
    column_count = named_width if spill else max([named_width, 1, *map(_filled_width, overflowing)])
    columns = column_names(first[:column_count], name)
    return Header(columns, start + 1 + note_rows, rows[start], start, len(first), spill)


def is_number_or_date(cell: str) -> bool:
    if not re.search(r"\d", cell) or len(cell) > 60:
        return False
    if re.fullmatch(r"\s*-?\d+(\.\d+)?\s*", cell):
        return True
    return is_number(cell) or any(parse_date(cell, order) is not None for order in ("mdy", "dmy"))


def is_column_name(cell: str) -> bool:
    """Return whether a cell is plausible as a column name."""
    cell = cell.strip()
    if not 0 < len(cell) <= 40 or len(cell.split()) > 4 or is_number_or_date(cell):
        return False
    return not re.search(r"[!。，！]|\w \w.*\w\.$|\.(jpe?g|png)$", cell)


def are_short_names(row: Row) -> bool:
    """Return whether a row's cells are column names of one or two words."""
    return all(is_column_name(cell) and len(cell.split()) <= 2 for cell in row[:200])


def _filled_width(row: Row) -> int:
    """Return the length of a row without its trailing blank cells."""
    return next((i for i in range(len(row), 0, -1) if row[i - 1].strip()), 0)


def _count_filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_text(body: Sequence[Row], column: int) -> bool:
    """Return whether most of a column's cells are free text, of more than three words."""
    cells = [row[column] for row in body if len(row) > column]
    return sum(len(cell.split()) > 3 for cell in cells) > 0.5 * len(cells)


def _count_note_rows(body: Sequence[Row]) -> int:
    """Return how many rows below the header describe the columns, as units and a survey's questions do."""
    return next((n for n in (2, 1) if len(body) > n and all(_is_note(row, body[n:]) for row in body[:n])), 0)


def _is_note(row: Row, below: Sequence[Row]) -> bool:
    """Return whether a row holds units or descriptions and no data, given the rows below it."""
    cells = [text for cell in row if (text := cell.strip()) and text.lower() not in MISSING_MARKS]
    words = _find_words_above_values(row, below)
    others = [cell for cell in cells if cell not in words]
    if others and all(map(_BRACKETED.fullmatch, others)) and not any(map(_BRACKETED.fullmatch, below[0])):
        return len(cells) > 1  # a lone [deleted] is a text
    is_unit = not others and all(len(word) <= 20 for word in words)
    return len(words) > 1 or (bool(words) and (is_unit or _score_header(row, below) >= 4.5))


def _find_words_above_values(row: Row, below: Sequence[Row]) -> list[str]:
    """Return a row's words that stand above columns of numbers or dates, or none if it holds such a value."""
    words = []
    for position, cell in enumerate([] if any(map(is_number_or_date, row)) else map(str.strip, row[:200])):
        cells = (lower_row[position].strip() for lower_row in below[:30] if position < len(lower_row))
        column = [text for text in cells if text and text.lower() not in MISSING_MARKS]
        if cell and cell.lower() not in MISSING_MARKS and column and all(map(is_number_or_date, column)):
            words.append(cell)
    return words


def _is_numbering(rows: Sequence[Row], expected: set[str]) -> bool:
    """Return whether the first row is like X1, X2, Y or 0, 1, 2 or A, B, C, with the real names below it."""
    if len(rows) < 3:
        return False
    cells, names = [cell.strip() for cell in rows[0] if cell.strip()], [cell.strip() for cell in rows[1]]
    matches = [re.fullmatch(r"(\D*)(\d{1,5})|([A-Z])", cell) for cell in cells]
    keys = [match and (match[1], int(match[2]) if match[2] else ord(match[3])) for match in matches]
    consecutive = sum((a[0], a[1] + 1) == b for a, b in pairwise(keys) if a)
    if consecutive < max(1, (len(cells) - 1) / 2) or _score_header(names, rows[2:]) < 2:
        return False
    known_in_first, known_in_second = (len(expected & set(map(column_key, row))) for row in (cells, names))
    are_names = len(set(names)) == len(names) and not any(map(_BRACKETED.fullmatch, names))
    return known_in_second > known_in_first or (
        not known_in_first and are_names and sum(map(len, names)) >= 3 * len(names)
    )


def _has_row_names(first: Row, body: Sequence[Row]) -> bool:
    """Return whether each row starts with a name that has no header cell above it, as R writes them."""
    if len(body) < 2 or any(len(row) != len(first) + 1 for row in body):
        return False
    names = [row[0] for row in body]
    plausible = all(map(str.isdigit, names)) or (len(first) > 2 and all(map(is_column_name, names)))
    return plausible and len(set(names)) == len(names) and any(row[-1].strip() for row in body)


def _count_title_rows(rows: Sequence[Row], blank_above: Sequence[bool], expected: set[str]) -> int:
    """Return the index of the table's first row, after any title rows."""
    top = range(min(len(rows), _MAX_TITLE_ROWS))
    width = Counter(map(len, rows[len(rows) // 2 :])).most_common(1)[0][0]
    typical_filled = sorted(map(_count_filled, rows))[len(rows) * 3 // 4]
    expected_counts = [
        len(expected & set(map(column_key, rows[i]))) if len(rows[i]) >= width - 1 else 0 for i in top
    ]
    if expected_counts[0] == max(expected_counts) > 0 or width == 1:
        return 0

    def is_title(i: int) -> bool:
        row = rows[i]
        lone = _count_filled(row) == 1 and typical_filled > 1 and bool(row[0].strip() or len(row) > 2)
        is_sparse = _count_filled(row) <= typical_filled / 3
        return lone or len(row) != width or is_sparse or row[0].startswith(("#", "//"))

    start = 0
    while start < top[-1] and is_title(start):
        full = _count_filled(rows[start]) >= max(2, typical_filled - 1)
        named = full and all(is_column_name(cell) for cell in rows[start] if cell.strip())
        if named and _score_header(rows[start], rows[start + 1 :]) >= 0:
            header_follows = _score_header(rows[start + 1], rows[start + 2 :]) > 0 or blank_above[start + 1]
            if not header_follows:
                break  # a header that starts with "#", or whose rows are ragged
        start += 1
    # A title can be as wide as the table. Then only a gap below it, or the names we want, give it away.
    for i in top[start + 1 : start + 10]:
        gap = blank_above[i] and i + 1 < len(rows) and not blank_above[i + 1]
        stands_out = gap or expected_counts[i] > max(expected_counts[:i])
        if stands_out and len(rows[i]) == width and all(map(is_column_name, rows[i])):
            body = rows[i + 1 :]
            score = _score_header(rows[i], body)
            no_data_above = all(_score_header(row, body) >= -1 for row in rows[start:i])
            first_score = _score_header(rows[start], body)
            wins_tie = score == first_score and score >= 3 and i - start < 5
            better = not expected_counts[start] and (expected_counts[i] or score > first_score or wins_tie)
            if score > 1 and no_data_above and better:
                return i
    if start and not _is_header(rows[start], rows[start + 1 :], expected):
        # With no header below them, rows that have gaps or a "#" are data, and so are ragged ones.
        for i, row in enumerate(rows[:start]):
            if len(row) > 1 and not (row[0].startswith("#") and len(row) != width):
                return i
    return start


def _is_header(first: Row, body: Sequence[Row], expected: set[str]) -> bool:
    """Return whether the first row is a header, from the expected names and its contrast with the body."""
    keys = {column_key(cell) for cell in first}
    if expected and expected <= keys:
        return True
    score = _score_header(first, body)
    if expected and all(re.fullmatch(r"column_\d+", column) for column in expected) and not expected & keys:
        return score > 3  # the training file had no header
    return score + 3 * len(expected & keys) >= 0


def _score_header(first: Row, body: Sequence[Row]) -> float:
    """Return a score that is above zero if a row is unlike those below it in the way that a header is."""
    cells = [cell.strip() for cell in first[:200]]
    indices = [str(i) for i in range(len(cells))]
    # Columns can be named by numbers, as years and pixels are. Then a word above any numbers decides.
    if len(cells) > 2 and indices[:-1] in (cells[1:], cells[:-1]):
        return 4
    if cells == ["0", "1"] and body and not any(map(is_number_or_date, body[0][:1])):
        return 4
    scores = []
    for position, cell in enumerate(cells):
        column = [text for row in body[:200] if position < len(row) and (text := row[position].strip())]
        values = [text for text in column if text.lower() not in MISSING_MARKS]
        scores.append(_score_header_cell(cell, values))
    if max(scores) >= 3 and len(set(cells)) == len(cells):
        return max(sum(scores), 3)
    years = [cell for cell in cells if re.fullmatch(r"(19|20)\d\d", cell)]
    if len(years) > 2 and years == sorted(set(years)):
        return sum(scores) + 2 * len(years)
    return sum(scores)


def _score_header_cell(cell: str, column: list[str]) -> float:
    """Return a positive score if a cell looks like its column's name, and a negative one if like data."""
    if not cell or cell.lower() in MISSING_MARKS:
        return 0
    if is_number_or_date(cell):
        return -2 if not column or sum(map(is_number_or_date, column[:20])) >= len(column[:20]) / 2 else -1
    if column and all(map(is_number_or_date, column[:30])):
        return 3 if len(column) > 1 or is_column_name(cell) else 1
    if column.count(cell) > 1:
        return -2
    if _COMMON_NAMES.fullmatch(cell.lower()):
        return 2
    if cell in column:
        return -1 if len(column) < 20 else -0.5
    if len(column) >= 6 and len(set(column)) <= len(column) / 3:
        return 1.5 if is_column_name(cell) or len(cell) > 2 * max(map(len, column)) else 0.5
    if not is_column_name(cell):
        return -2 if column and sum(map(is_column_name, column[:30])) < len(column[:30]) / 2 else -0.25
    patterns = {re.sub(r"\d+", "0", text) for text in [cell, *column[:30]]}
    if len(column) > 2 and len(patterns) == 1 and re.search(r"\d", cell):
        return -2  # a code like the others, such as A-001
    plain = [bool(re.fullmatch(r"\w+( \w+)?", text)) for text in [cell, *column[:30]]]
    return 0.9 if plain[0] and sum(plain[1:]) < len(plain[1:]) / 2 else 0
