"""Detects which of the text formats a file is in, including tables under comments and Weka's ARFF."""

import re
from dataclasses import replace

from paceline.config.data import ReadOptions
from paceline.data.read import lines, tagged
from paceline.data.read.csv.delimited import open_delimited
from paceline.data.read.csv.dialect import ParsedSample, configured_delimiter, detect_dialect
from paceline.data.read.csv.header import are_short_names, is_column_name, is_number_or_date
from paceline.data.read.csv.records import WHITE_SPACE
from paceline.data.read.decoding import TextFile
from paceline.data.read.files import EmptyFile, File
from paceline.data.read.table import Part, ReadRequest, column_key
from paceline.errors import PacelineError

# Text that would pass for a table of the wrong shape.
_UNSUPPORTED_FORMATS = {
    r"(?i)\s*<(!doctype html|html|\?xml)": "a web page or XML. If it was downloaded, fetch the raw file",
    r"\s*```": "wrapped in a Markdown code fence. Delete the ``` lines around the data",
    r"\s*\|.*\|\s*\n *\|[-:| ]+\|\s": "a Markdown table. Save it as CSV",
    r"(#.*\n)*+(\s*+[-+\d.,]++( qid:\d+)?( ++\d++:[-+\d.eE]++)++ *+(#.*)?\r?\n){3}": (
        "in LIBSVM's sparse format. Load it with scikit-learn's load_svmlight_file, and save it with "
        'numpy.savez("data.npz", x=x.toarray(), y=y)'
    ),
    r"version https://git-lfs": "a Git LFS pointer and not the data. Fetch that with git lfs pull",
}

_ARFF = re.compile(r"(?i)(\s*%.*\n)*+\s*@relation\s")
_ATTRIBUTE = re.compile(r"""(?i)\s*@attribute\s+(?:'([^']*)'|"([^"]*)"|([^\s{]+))""")


def open_text(file: File, request: ReadRequest) -> Part:
    """Open a text file as JSON, fastText, labelled lines, ARFF or delimited text, by option or by content."""
    options, format = request.options, request.options.format
    text = TextFile(file, request)
    skip = options.skip_rows or 0
    sample = text.sample_after(skip)
    top = [line for line in re.split(r"[\r\n]+", sample, maxsplit=2_000)[:2_000] if line.strip()]
    if not top:
        raise _make_empty_error(file, skip)
    if format == "json" or (format is None and _is_json(sample, file.suffix)):
        from paceline.data.read.json_text import open_json

        return open_json(text, request)
    if format == "conll" or (format is None and tagged.is_conll(top, sample, file.suffix)):
        return tagged.open_conll(text, skip)
    if format == "fasttext" or (format is None and lines.is_fasttext(top)):
        return lines.open_fasttext(text, top, skip)
    if format in ("label-first", "label-last"):
        separator = configured_delimiter(request)
        position = lines.find_label_position(top, first=format == "label-first", separator=separator)
        assert position
        return lines.open_labelled(text, position, skip, named=True)
    if format == "lines":
        return lines.open_plain(text, skip)
    for pattern, kind in _UNSUPPORTED_FORMATS.items():
        if format is None and re.match(pattern, sample):
            raise PacelineError(f"{file.name}: this is {kind}.")
    if _ARFF.match(sample):
        return _open_arff(text, request)
    parsed = detect_dialect(sample, request)
    if not parsed.rows:
        raise _make_empty_error(file, skip)
    if options.skip_rows is None and (part := _open_commented(text, sample, parsed, request)):
        return part
    is_unconfigured = format is None and options.delimiter is None and not options.header
    if is_unconfigured and (part := _try_open_lines(text, top, parsed, request)):
        return part
    return open_delimited(text, parsed, skip, request)


def _is_json(sample: str, suffix: str) -> bool:
    """Guess from a file's first text and its suffix whether it is JSON or JSON Lines."""
    if suffix in (".json", ".jsonl", ".ndjson") and re.match(r"\s*(//|[\[{])", sample):
        return True
    if not re.match(r'\s*(\[\s*)?\{\s*"|\s*\[\s*\[|\s*(\[\s*\]|\{\s*\})\s*$', sample):
        return False
    from paceline.data.read.json_text import is_json_container

    first = sample.lstrip().partition("\n")[0]
    starts_a_row = re.search(r"[}\]]\s*[\t,;]\s*[^\s\"{\[\]]", first)  # The JSON may be only one cell.
    return not starts_a_row or is_json_container(first)


def _try_open_lines(
    text: TextFile, top: list[str], parsed: ParsedSample, request: ReadRequest
) -> Part | None:
    """Open the file with a row on each line, or return None if it is better read as delimited text.

    Unquoted sentences have no steady count of cells, so they are read by the line.
    """
    expected = [column_key(name) for name in request.expected]
    skip = request.options.skip_rows or 0
    one_column = not parsed.dialect.delimiter
    if one_column:
        is_one_name = is_column_name(top[0]) and len(top[0].split()) == 1
        has_header = is_one_name or column_key(top[0].strip('"')) in expected
    else:
        has_header = are_short_names(parsed.rows[0].cells)
    if has_header or parsed.quoted > 0.02 * len(parsed.rows):
        return None
    ragged = sum(len(row.cells) != parsed.width for row in parsed.rows) > 1
    by_line = one_column or (ragged and parsed.dialect.delimiter != WHITE_SPACE)
    if by_line and (position := lines.find_label_position(top)):
        # The names must not depend on whether this file's texts happen to hold the delimiter.
        named = "column_1" not in expected and "column_2" not in expected
        named &= position.separator in " @" or "label" in expected or "text" in expected
        if one_column or parsed.width == 2 or parsed.regular < 0.9:
            return lines.open_labelled(text, position, skip, named=named)
    return lines.open_plain(text, skip) if one_column and "text" in expected else None


def _make_empty_error(file: File, skip: int) -> PacelineError:
    """Return the error for a file that has no rows after its first `skip` lines."""
    if skip:
        return PacelineError(
            f"{file.name}: nothing is left after the first {skip:,} lines. Lower data.read.skip_rows."
        )
    return EmptyFile(f"{file.name}: this file is empty. Check that it was saved or copied in full.")


def _open_commented(text: TextFile, sample: str, plain: ParsedSample, request: ReadRequest) -> Part | None:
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


def _open_arff(text: TextFile, request: ReadRequest) -> Part:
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
