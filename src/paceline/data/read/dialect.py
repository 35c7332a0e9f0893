"""Which delimiter and quotes a sample of text uses."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice

from paceline.data.read.header import is_name, is_value
from paceline.data.read.records import ONE_COLUMN, WHITE_SPACE, Dialect, Record, parse_records
from paceline.data.read.table import Request, column_key

# In order of preference. A comma is more often inside a cell than a tab or a semicolon is.
_USUAL = ("\t", ";", ",", "|")
_RARE = ("\x1f", "\x01", "|||", "||", "::", "~", "^", "¦", ":", WHITE_SPACE)
_NAMED = {"tab": "\t", "\\t": "\t", "space": WHITE_SPACE, "none": ONE_COLUMN}
_ROWS = 400


@dataclass(frozen=True)
class Reading:
    """A sample as one dialect reads it."""

    dialect: Dialect
    rows: list[Record]  # the first that are not blank
    width: int  # the commonest count of cells
    regular: float  # the share of rows that have it, once any titles are past

    @property
    def quoted(self) -> int:
        return sum(row.quoted for row in self.rows)

    @property
    def stray(self) -> int:
        return sum(row.stray for row in self.rows)


def stated_delimiter(request: Request) -> str | None:
    stated = request.options.delimiter
    return None if stated is None else _NAMED.get(stated, stated)


def detect_dialect(sample: str, request: Request) -> Reading:
    """The most regular reading. It has one column when no delimiter is convincing."""
    if (stated := stated_delimiter(request)) is not None:
        return _with_quotes(sample, stated, request)
    first = sample.lstrip().partition("\n")[0].partition("\r")[0]
    if declared := re.fullmatch(r'"?sep=(.)"?[,;\t]*', first):  # Excel's own hint
        return _with_quotes(sample, declared[1], request)
    wanted = {column_key(name) for name in request.expected}
    if column_key(first.strip('"')) in wanted:
        return _with_quotes(sample, ONE_COLUMN, request)
    readings = [_with_quotes(sample, mark, request) for mark in _USUAL if mark in sample]
    best = max(readings, key=lambda reading: _score(reading, wanted), default=None)
    if best is None or _score(best, wanted) < 0.9 or _is_doubled(best):
        for mark in _RARE:
            if sample.count(mark) > 1 and _is_convincing(rare := _with_quotes(sample, mark, request)):
                return rare
    if best is None or _score(best, wanted) < 0.6 or _is_prose(best):
        return _with_quotes(sample, ONE_COLUMN, request)
    return best


def _read(sample: str, dialect: Dialect) -> Reading:
    rows = list(islice((row for row in parse_records(sample, dialect) if not row.blank), _ROWS))
    if len(rows) > 20 and rows[-1].end == len(sample):
        rows.pop()  # the sample may end inside it
    widths = [len(row.cells) for row in rows]
    counts = Counter(widths)
    width = max(counts, key=lambda w: (counts[w] * (1 if w > 1 else 0.49), w == widths[0], w), default=1)
    body = widths[min(widths.index(width), 10, counts[width]) :] if widths else []
    return Reading(dialect, rows, width, body.count(width) / max(len(body), 1))


def _with_quotes(sample: str, delimiter: str, request: Request) -> Reading:
    options = request.options
    backslash = options.escape == "backslash"
    if options.quote == "none":
        return _read(sample, Dialect(delimiter, None))
    best = _read(sample, Dialect(delimiter, options.quote or '"', backslash))
    if (
        not options.quote
        and not best.quoted
        and re.search(rf"(^|{re.escape(delimiter or chr(10))}) ?'", sample)
    ):
        single = _read(sample, Dialect(delimiter, "'", backslash))
        # Apostrophes are everywhere, so single quotes must be needed, or be used throughout.
        throughout = single.quoted >= max(2, 0.9 * (len(single.rows) - 1)) and single.regular >= best.regular
        if throughout or (single.quoted and (single.regular > best.regular or single.width < best.width)):
            best = single
    if not options.escape and f"\\{best.dialect.quote}" in sample and (best.stray or best.regular < 1):
        escaped = _read(sample, replace(best.dialect, backslash=True))
        if escaped.regular >= best.regular and 2 * escaped.stray < best.stray + (
            escaped.regular > best.regular
        ):
            best = escaped
    if not options.quote and best.dialect.quote == '"' and (best.stray or _swallows_rows(best)):
        plain = _read(sample, Dialect(delimiter, None))
        unneeded = best.quoted <= best.stray or _swallows_rows(best)
        if (
            unneeded
            and plain.width == best.width
            and plain.regular >= best.regular
            and not _has_doubled_quotes(best)
        ):
            return plain
    return best


def _has_doubled_quotes(reading: Reading) -> bool:
    """Whether a program that knows how to quote wrote some of these rows."""
    return any(row.quoted and not row.stray and '"' in "".join(row.cells) for row in reading.rows)


def _swallows_rows(reading: Reading) -> bool:
    """Whether the only quoted cells are whole rows that lie between two stray quotes."""
    quoted = [row for row in reading.rows if row.quoted]
    if not quoted or reading.width == 1 or any(row.quoted > 1 for row in quoted):
        return False
    seen = {pair for row in reading.rows if not row.quoted for pair in enumerate(row.cells) if pair[1]}
    for row in quoted:
        lines = [
            reading.dialect.split(line)
            for line in re.split(r"\r\n?|\n", reading.dialect.delimiter.join(row.cells))
        ]
        if len(lines) < 2 or any(len(cells) != reading.width for cells in lines):
            return False
        if not all(any(pair in seen or is_value(pair[1]) for pair in enumerate(cells)) for cells in lines):
            return False
    return True


def _score(reading: Reading, wanted: set[str]) -> float:
    if reading.width == 1:
        return 0.0
    top = [row for row in reading.rows[:30] if len(row.cells) > 1]
    known = any(column_key(cell) in wanted for row in top for cell in row.cells)
    stray = sum(bool(row.stray) for row in reading.rows) / len(reading.rows)
    # A wrong delimiter leaves the quotes of the right one in the middle of its cells.
    if reading.dialect.quote is None:
        stray = sum(any(cell.count('"') % 2 for cell in row.cells) for row in reading.rows) / len(
            reading.rows
        )
    untitled = len(reading.rows[0].cells) > 1
    return reading.regular + 0.3 * _has_names(reading) + 0.5 * known + 0.01 * untitled - 0.3 * stray


def _has_names(reading: Reading) -> bool:
    """Whether a row near the top splits into what could be a header."""
    for position, row in enumerate(reading.rows[:12]):
        if len(row.cells) == reading.width or (position == 0 and len(row.cells) > 1):
            names = [cell for cell in row.cells if cell.strip()]
            mixed = not row.quoted and any(mark in name for name in names for mark in "\t;|")
            if len(names) > 1 and not mixed and sum(map(is_name, names)) >= 0.8 * len(names):
                return True
            if len(row.cells) == reading.width and position > 3:
                break
    return False


def _is_prose(reading: Reading) -> bool:
    """Whether the delimiter is only the punctuation of sentences."""
    if reading.dialect.delimiter not in ",;" or reading.quoted > 0.5 * len(reading.rows):
        return False
    later = [cell for row in reading.rows for cell in row.cells[1:]]
    if not later or sum(cell.startswith(" ") for cell in later) < 0.8 * len(later):
        return False
    first = reading.rows[0].cells
    terse = all(is_name(cell) and len(cell.split()) <= 2 for cell in first)
    if len(first) > 1 and terse:
        return False  # a header with spaces after its commas
    if terse and reading.regular < 1 and not any(map(is_value, later)):
        return True  # sentences under the name of their one column
    cells = [cell for row in reading.rows for cell in row.cells]
    wordy = sum(len(cell.split()) > 1 for cell in cells) > 0.7 * len(cells)
    return wordy or (reading.regular < 0.8 and not any(map(is_value, later)))


def _is_doubled(reading: Reading) -> bool:
    """Whether every other cell is empty, as when "||" is read as "|"."""
    return (
        reading.dialect.delimiter == "|"
        and reading.width > 2
        and not any(any(row.cells[1::2][:1]) for row in reading.rows)
    )


def _is_convincing(reading: Reading) -> bool:
    """An unusual delimiter has to split nearly every row alike, and not just cut up sentences or times."""
    if reading.width == 1 or reading.regular < 0.98 or len(reading.rows) < 2:
        return False
    if reading.dialect.delimiter not in (":", WHITE_SPACE):
        return True
    rows = [row.cells for row in reading.rows if len(row.cells) == reading.width]
    if len(rows) < 0.7 * len(reading.rows):
        return False
    numeric = sum(all(map(is_value, column[1:])) for column in zip(*rows, strict=True))
    if reading.dialect.delimiter == ":":
        return reading.rows[0].cells == rows[0] and all(map(is_name, rows[0])) and numeric > 0
    if (
        len(rows) < len(reading.rows)
        and len(reading.rows[0].cells) == 1
        and is_name(reading.rows[0].cells[0])
    ):
        return False  # one column of phrases under its name
    return numeric >= reading.width / 2 or bool(reading.quoted) or (numeric > 0 and _has_names(reading))
