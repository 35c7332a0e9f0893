"""Parses delimited text one record at a time.

pyarrow parses every block that is regular. This parser takes the rest, because it can keep a stray quote from
swallowing the rows after it, and because it knows the line that each record starts on.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

ONE_COLUMN = ""
WHITE_SPACE = " "
_LINE = re.compile(r"([^\r\n]*)(?:\r\n|\r|\n|\Z)")
_LINE_END = re.compile(r"\r\n|\r|\n")
_BACKSLASH_ESCAPE = re.compile(r"""\\([\\"'])""")


@dataclass(frozen=True)
class Dialect:
    delimiter: str = ","
    quote: str | None = '"'
    backslash: bool = False
    comment: str | None = None  # the prefix of comment lines

    def split(self, line: str) -> list[str]:
        """Split a line into cells, ignoring quotes."""
        if self.delimiter == WHITE_SPACE:
            return line.split()
        return line.split(self.delimiter) if self.delimiter else [line]


class CsvRecord(NamedTuple):
    """Holds one parsed record: its cells, its position in the text, and how it was quoted."""

    line: int  # counted from 0 at the start of the text
    end: int  # where the next record starts
    cells: list[str]
    quoted: int = 0  # cells that are quoted as they should be
    stray: int = 0  # cells with a quote anywhere else
    unclosed: bool = False
    padded: bool = False  # whether there are spaces beside a delimiter, outside any quotes

    @property
    def blank(self) -> bool:
        """Return whether every cell is blank. A lone quoted cell counts as a value, even if it is empty."""
        return not any(cell.strip() for cell in self.cells) and not (self.quoted == len(self.cells) == 1)


def parse_records(text: str, dialect: Dialect, *, width: int = 0, final: bool = True) -> Iterator[CsvRecord]:
    """Yield every record, blank ones too. Unless `final`, stop before one that later text may continue.

    `width`, the expected number of cells if known, settles what an ambiguous quote means.
    """
    position = line = 0
    while position < len(text):
        match = _LINE.match(text, position)
        assert match
        if dialect.comment and f"{match[1].strip()} ".startswith(dialect.comment):
            record = CsvRecord(line, match.end(), [])
        elif not dialect.quote or dialect.quote not in match[1]:
            cells = dialect.split(match[1])
            padded = not width and any(cell != cell.strip(" ") for cell in cells)
            record = CsvRecord(line, match.end(), cells, padded=padded)
        else:
            record = _parse_quoted_record(text, position, line, dialect)
            if record.unclosed and not final and record.end == len(text):
                return
            if record.unclosed or (width and record.stray and len(record.cells) != width):
                record = _parse_malformed_record(match[1], match.end(), line, dialect, width)
            elif record.end > match.end():
                line += len(_LINE_END.findall(text[position : record.end].rstrip("\r\n")))
        yield record
        position = record.end
        line += 1


def _parse_quoted_record(text: str, position: int, line: int, dialect: Dialect) -> CsvRecord:
    """Parse a record by RFC 4180, but allow spaces around quotes, and quotes inside unquoted cells."""
    quote = dialect.quote or ""
    cell_pattern, _, open_pattern = _compile_patterns(dialect)
    cells: list[str] = []
    quoted = stray = 0
    padded = False
    while match := cell_pattern.match(text, position):
        padded = padded or text.startswith(" ", position) or (match["plain"] or "").endswith(" ")
        position = match.end()
        if match["quoted"] is not None:
            cells.append(_unescape(match["quoted"], dialect))
            quoted += 1
        else:
            cells.append(match["plain"])
            stray += quote in match["plain"]
        if match["last"] is not None:
            return CsvRecord(line, position, cells, quoted, stray, padded=padded)
    end = len(text) if open_pattern.match(text, position) else position
    return CsvRecord(line, end, cells, unclosed=True)


def _parse_malformed_record(text: str, end: int, line: int, dialect: Dialect, width: int) -> CsvRecord:
    """Parse one line with malformed quoting: a quoted cell runs to the first quote before a delimiter."""
    quote = dialect.quote or ""
    cells: list[str] = []
    position = quoted = stray = 0
    unclosed = False
    while match := _compile_patterns(dialect)[1].match(text, position):
        position = match.end()
        if match["quoted"] is not None:
            cells.append(_unescape(match["quoted"], dialect))
            has_stray_quote = quote in match["quoted"].replace(quote * 2, "")
            quoted, stray = quoted + (not has_stray_quote), stray + has_stray_quote
        else:
            cells.append(match["plain"])
            stray += quote in match["plain"]
            unclosed |= match["plain"].startswith(quote) and match["plain"].count(quote) % 2 == 1
        if match["last"] is not None:
            break
    if width and len(cells) != width and len(plain := dialect.split(text)) == width:
        cells = plain
    return CsvRecord(line, end, cells, quoted, max(stray, 1), unclosed)


def _unescape(cell: str, dialect: Dialect) -> str:
    quote = dialect.quote or ""
    return _BACKSLASH_ESCAPE.sub(r"\1", cell) if dialect.backslash else cell.replace(quote * 2, quote)


@cache
def _compile_patterns(dialect: Dialect) -> tuple[re.Pattern[str], re.Pattern[str], re.Pattern[str]]:
    """Return patterns for a regular cell, a malformed line's cell, and a quoted cell that never closes."""
    q = re.escape(dialect.quote or "")
    if dialect.delimiter == WHITE_SPACE:
        lead, pad, plain, between = r"[ \t]*+", "", r"[^ \t\r\n]*+", r"[ \t]++"
        end = rf"(?:[ \t]*+(?P<last>\r\n|\r|\n|\Z)|{between})"
    else:
        lead, pad = "", " *+"
        between = re.escape(dialect.delimiter) or "(?!)"
        plain = rf"[^{between}\r\n]*+" if len(dialect.delimiter) == 1 else rf"(?:(?!{between})[^\r\n])*+"
        end = rf"(?:(?P<last>\r\n|\r|\n|\Z)|{between})"
    inside = rf"(?:[^{q}\\]++|\\(?s:.))*+" if dialect.backslash else rf"(?:[^{q}]++|{q}{q})*+"
    return (
        re.compile(rf"{lead}(?:{pad}{q}(?P<quoted>{inside}){q}{pad}|(?!{q})(?P<plain>{plain})){end}"),
        re.compile(rf"{lead}(?:{pad}{q}(?P<quoted>{inside}|.{{0,10000}}?){q}{pad}|(?P<plain>{plain})){end}"),
        re.compile(rf"{lead}{pad}{q}{inside}\\?\Z"),
    )
