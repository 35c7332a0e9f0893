"""Reads delimited text under a block of comments, as in scientific data and Weka's ARFF files."""

import re
from dataclasses import replace

from paceline.config.reading import ReadOptions
from paceline.data.read.csv.delimited import open_delimited
from paceline.data.read.csv.dialect import ParsedSample, detect_dialect
from paceline.data.read.csv.header import is_column_name, is_number_or_date
from paceline.data.read.csv.records import WHITE_SPACE
from paceline.data.read.decoding import TextFile
from paceline.data.read.table import Part, ReadRequest
from paceline.errors import PacelineError

ARFF = re.compile(r"(?i)(\s*%.*\n)*+\s*@relation\s")
_ATTRIBUTE = re.compile(r"""(?i)\s*@attribute\s+(?:'([^']*)'|"([^"]*)"|([^\s{]+))""")


def open_commented(text: TextFile, sample: str, plain: ParsedSample, request: ReadRequest) -> Part | None:
    """Open a file that starts with comments, or return None if `plain`, the usual parse, handles it.

    A few comments above a CSV file pass as its title rows. The last comment may hold the column names.
    """
    if not (match := re.match(r"\s*([#%]).*+(?:\s*+\1.*+)*+(?=\s*+\S)", sample)):
        return None
    comments, parsed = match[0].strip().splitlines(), _parse_without_comments(sample, f"{match[1]} ", request)
    delimiter = parsed.dialect.delimiter
    if not delimiter or (delimiter == plain.dialect.delimiter != WHITE_SPACE and len(comments) <= 10):
        return None
    names = parsed.dialect.split(comments[-1].lstrip(f"{match[1]} \t"))
    has_no_header = request.options.header is None and any(map(is_number_or_date, parsed.rows[0].cells))
    are_names = has_no_header and len(names) == parsed.width and all(map(is_column_name, names))
    return open_delimited(text, parsed, 0, request, names if are_names else ())


def open_arff(text: TextFile, request: ReadRequest) -> Part:
    """Open a dense ARFF file, with its `@attribute` lines as the column names."""
    names = []
    for number, line in text.lines():
        if match := _ATTRIBUTE.match(line):
            names.append(match[1] or match[2] or match[3])
        elif line.strip().lower().startswith("@data"):
            rows = text.sample_after(number)
            quote = "'" if re.search(r"(?m)(^|,) *'", rows) else None
            parsed = _parse_without_comments(rows, "%", ReadRequest(ReadOptions(delimiter=",", quote=quote)))
            if names and parsed.rows and not parsed.rows[0].cells[0].startswith("{"):
                return open_delimited(text, parsed, number, request, names)
            break
    raise PacelineError(f"{text.name}: this ARFF file is sparse or cut short. Save it as CSV from Weka.")


def _parse_without_comments(sample: str, prefix: str, request: ReadRequest) -> ParsedSample:
    """Detect the dialect with comments replaced by empty lines, so that the rows keep their numbers."""
    parsed = detect_dialect(re.sub(rf"(?m)^[ \t]*{prefix[0]}.*", "", sample), request)
    return replace(parsed, dialect=replace(parsed.dialect, comment=prefix))
