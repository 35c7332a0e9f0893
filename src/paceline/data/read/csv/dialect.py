"""Detects which delimiter and quotes a sample of text uses."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from paceline.config.data import ReadOptions
from paceline.data.read.csv.header import are_short_names, is_column_name, is_number_or_date
from paceline.data.read.csv.records import ONE_COLUMN, WHITE_SPACE, CsvRecord, Dialect, parse_records
from paceline.data.read.table import ReadRequest, column_key

# In order of preference. A comma is more often inside a cell than a tab or a semicolon is.
_COMMON_DELIMITERS = ("\t", ";", ",", "|")
_RARE_DELIMITERS = ("\x1f", "\x01", "|||", "||", "::", "~", "^", "¦", ":", WHITE_SPACE)
_NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": WHITE_SPACE, "none": ONE_COLUMN}
_SAMPLE_ROWS = 400


@dataclass(frozen=True)
class ParsedSample:
    """Holds a sample of text as one candidate dialect parses it."""

    dialect: Dialect
    rows: list[CsvRecord]  # the first rows that are not blank
    width: int  # the commonest count of cells
    regular: float  # the fraction of rows with that width, after any title rows

    @property
    def quoted(self) -> int:
        """Return the number of correctly quoted cells."""
        return sum(row.quoted for row in self.rows)

    @property
    def stray(self) -> int:
        """Return the number of cells with a misplaced quote."""
        return sum(row.stray for row in self.rows)


def configured_delimiter(request: ReadRequest) -> str | None:
    """Return the delimiter that the user set, with names such as "tab" resolved, or None if unset."""
    delimiter = request.options.delimiter
    return None if delimiter is None else _NAMED_DELIMITERS.get(delimiter, delimiter)


def detect_dialect(sample: str, request: ReadRequest) -> ParsedSample:
    """Return the sample parsed with the dialect that fits best, or as one column if none is convincing."""
    parse = partial(_parse_with_best_quoting, sample, request.options)
    if (configured := configured_delimiter(request)) is not None:
        return parse(configured)
    first_line = sample.lstrip().partition("\n")[0].partition("\r")[0]
    if declared := re.fullmatch(r'"?sep=(.)"?[,;\t]*', first_line):  # Excel's own hint
        return parse(declared[1])
    expected = {column_key(name) for name in request.expected}
    if column_key(first_line.strip('"')) in expected:
        return parse(ONE_COLUMN)
    candidates = [parse(delimiter) for delimiter in _COMMON_DELIMITERS if delimiter in sample]
    best = max(candidates, key=lambda parsed: _score_dialect(parsed, expected), default=None)
    if best is None or _score_dialect(best, expected) < 0.9 or _is_partial_delimiter(best):
        for delimiter in _RARE_DELIMITERS:
            if sample.count(delimiter) > 1 and _is_convincing(rare := parse(delimiter), sample):
                return rare
    if best is None or _score_dialect(best, expected) < 0.6 or _is_prose(best):
        return parse(ONE_COLUMN)
    return best


def _parse_sample(sample: str, dialect: Dialect) -> ParsedSample:
    """Parse the first rows with one dialect, and measure how consistent their widths are."""
    rows = list(islice((row for row in parse_records(sample, dialect) if not row.blank), _SAMPLE_ROWS))
    if len(rows) > 20 and rows[-1].end == len(sample):
        rows.pop()  # the sample may end inside it
    widths = [len(row.cells) for row in rows]
    counts = Counter(widths)
    width = max(counts, key=lambda w: (counts[w] * (1 if w > 1 else 0.49), w == widths[0], w), default=1)
    body = widths[min(widths.index(width), 10, counts[width]) :] if widths else []
    return ParsedSample(dialect, rows, width, body.count(width) / max(len(body), 1))


def _parse_with_best_quoting(sample: str, options: ReadOptions, delimiter: str) -> ParsedSample:
    """Parse the sample with a delimiter, choosing the quote and escape style that fit it best."""
    backslash = options.escape == "backslash"
    if options.quote == "none":
        return _parse_sample(sample, Dialect(delimiter, None))
    best = _parse_sample(sample, Dialect(delimiter, options.quote or '"', backslash))
    cell_start = rf"(^|{re.escape(delimiter or chr(10))}) ?"
    if not options.quote and not best.quoted and re.search(cell_start + "'", sample):
        single = _parse_sample(sample, Dialect(delimiter, "'", backslash))
        # Apostrophes are everywhere, so single quotes must be needed, or be used throughout.
        throughout = single.quoted >= max(2, 0.9 * (len(single.rows) - 1)) and single.regular >= best.regular
        if throughout or (single.quoted and (single.regular > best.regular or single.width < best.width)):
            best = single
    if not options.escape and f"\\{best.dialect.quote}" in sample and (best.stray or best.regular < 1):
        escaped = _parse_sample(sample, replace(best.dialect, backslash=True))
        has_fewer_strays = 2 * escaped.stray < best.stray + (escaped.regular > best.regular)
        if escaped.regular >= best.regular and has_fewer_strays:
            best = escaped
    if not options.quote and best.dialect.quote == '"' and (best.stray or _swallows_rows(best)):
        plain = _parse_sample(sample, Dialect(delimiter, None))
        unneeded = best.quoted <= best.stray or _swallows_rows(best)
        as_regular = plain.width == best.width and plain.regular >= best.regular
        if unneeded and as_regular and not _has_doubled_quotes(best):
            return plain
    return best


def _has_doubled_quotes(parsed: ParsedSample) -> bool:
    """Return whether any row escapes its quotes correctly, as a proper CSV writer would."""
    return any(row.quoted and not row.stray and '"' in "".join(row.cells) for row in parsed.rows)


def _swallows_rows(parsed: ParsedSample) -> bool:
    """Return whether the only quoted cells are whole rows that lie between two stray quotes."""
    quoted = [row for row in parsed.rows if row.quoted]
    if not quoted or parsed.width == 1 or any(row.quoted > 1 for row in quoted):
        return False
    seen = {pair for row in parsed.rows if not row.quoted for pair in enumerate(row.cells) if pair[1]}
    for row in quoted:
        text = parsed.dialect.delimiter.join(row.cells)
        lines = [parsed.dialect.split(line) for line in re.split(r"\r\n?|\n", text)]
        if len(lines) < 2 or any(len(cells) != parsed.width for cells in lines):
            return False
        if not all(
            any(pair in seen or is_number_or_date(pair[1]) for pair in enumerate(cells)) for cells in lines
        ):
            return False
    return True


def _score_dialect(parsed: ParsedSample, expected: set[str]) -> float:
    """Score a dialect: consistent widths, a header and expected names add, and stray quotes subtract."""
    if parsed.width == 1:
        return 0.0
    top = [row for row in parsed.rows[:30] if len(row.cells) > 1]
    has_expected_name = any(column_key(cell) in expected for row in top for cell in row.cells[:2_000])
    stray = sum(bool(row.stray) for row in parsed.rows) / len(parsed.rows)
    # A wrong delimiter leaves the quotes of the right one in the middle of its cells.
    if parsed.dialect.quote is None:
        stray = sum(any(cell.count('"') % 2 for cell in row.cells) for row in parsed.rows) / len(parsed.rows)
    has_no_title = len(parsed.rows[0].cells) > 1
    score = parsed.regular + 0.3 * _has_header(parsed) + 0.5 * has_expected_name + 0.01 * has_no_title
    return score - 0.3 * stray


def _has_header(parsed: ParsedSample) -> bool:
    """Return whether a row near the top splits into what could be a header."""
    for position, row in enumerate(parsed.rows[:12]):
        if len(row.cells) == parsed.width or (position == 0 and len(row.cells) > 1):
            names = [cell for cell in row.cells[:200] if cell.strip()]
            mixed = not row.quoted and any(delimiter in name for name in names for delimiter in "\t;|")
            if len(names) > 1 and not mixed and sum(map(is_column_name, names)) >= 0.8 * len(names):
                return True
            if len(row.cells) == parsed.width and position > 3:
                break
    return False


def _is_prose(parsed: ParsedSample) -> bool:
    """Return whether the delimiter is only the punctuation of sentences."""
    if parsed.dialect.delimiter not in ",;" or parsed.quoted > 0.5 * len(parsed.rows):
        return False
    later_cells = [cell for row in parsed.rows for cell in row.cells[1:200]]
    if not later_cells or sum(cell.startswith(" ") for cell in later_cells) < 0.8 * len(later_cells):
        return False
    first = parsed.rows[0].cells
    has_short_names = are_short_names(first)
    if len(first) > 1 and has_short_names:
        return False  # a header with spaces after its commas
    if has_short_names and parsed.regular < 1 and not any(map(is_number_or_date, later_cells)):
        return True  # sentences under the name of their one column
    cells = [cell for row in parsed.rows for cell in row.cells]
    wordy = sum(len(cell.split()) > 1 for cell in cells) > 0.7 * len(cells)
    return wordy or (parsed.regular < 0.8 and not any(map(is_number_or_date, later_cells)))


def _is_partial_delimiter(parsed: ParsedSample) -> bool:
    """Return whether the delimiter is only part of the real one, as "|" of "||" or a tab of white space."""
    if parsed.dialect.delimiter == "\t":
        return all(any("  " in cell.strip() for cell in row.cells) for row in parsed.rows)
    piped = parsed.dialect.delimiter == "|" and parsed.width > 2
    return piped and not any(any(row.cells[1:2]) for row in parsed.rows)


def _is_convincing(parsed: ParsedSample, sample: str) -> bool:
    """Return whether a rare delimiter splits nearly all rows alike, and not just sentences or times."""
    if parsed.width == 1 or parsed.regular < 0.98 or len(parsed.rows) < 2:
        return False
    if parsed.dialect.delimiter not in (":", WHITE_SPACE):
        return True
    rows = [row.cells for row in parsed.rows if len(row.cells) == parsed.width]
    if len(rows) < 0.7 * len(parsed.rows):
        return False
    numeric = sum(all(map(is_number_or_date, column[1:])) for column in zip(*rows, strict=True))
    if parsed.dialect.delimiter == ":":
        return parsed.rows[0].cells == rows[0] and all(map(is_column_name, rows[0])) and numeric > 0
    first = parsed.rows[0].cells
    if len(rows) < len(parsed.rows) and len(first) == 1 and is_column_name(first[0]):
        return False  # one column of phrases under its name
    aligned = sum("  " in line.strip() for line in sample.splitlines()[:_SAMPLE_ROWS]) > 0.8 * len(rows)
    return (
        aligned or numeric >= parsed.width / 2 or bool(parsed.quoted) or (numeric > 0 and _has_header(parsed))
    )
