"""Which of the text formats a file is in."""

import re

from paceline.data.read import lines
from paceline.data.read.decoding import TextFile
from paceline.data.read.delimited import open_delimited
from paceline.data.read.dialect import detect_dialect, has_names, stated_delimiter
from paceline.data.read.files import EmptyFile, File
from paceline.data.read.header import is_name
from paceline.data.read.json_text import is_json, open_json
from paceline.data.read.records import WHITE_SPACE
from paceline.data.read.table import Part, Request, column_key
from paceline.errors import PacelineError


def open_text(file: File, request: Request) -> Part:
    options = request.options
    text = TextFile(file, options.encoding)
    skip = options.skip_rows or 0
    sample = text.sample_after(skip)
    top = [line for line in re.split(r"[\r\n]+", sample, maxsplit=2_000)[:2_000] if line.strip()]
    if not top:
        raise _empty(file, skip)
    if re.fullmatch(r"```\w*\s*", top[0]):
        raise PacelineError(
            f"{file.name}: it starts with a Markdown code fence. Delete the ``` lines around the data."
        )
    format = options.format
    wanted = [column_key(name) for name in request.expected]
    if format == "json" or (format is None and is_json(sample, file.suffix)):
        return open_json(text)
    if format == "fasttext" or (format is None and lines.is_fasttext(top)):
        return lines.open_fasttext(text, skip)
    if format in ("label-first", "label-last"):
        place = lines.find_label_place(
            top, first=format == "label-first", separator=stated_delimiter(request)
        )
        assert place
        return lines.open_labelled(text, place, skip)
    if format == "lines":
        return lines.open_plain(text, "text", skip)
    if format is None and re.match(r"(?i)\s*<(!doctype html|html|\?xml)", sample):
        raise PacelineError(
            f"{file.name}: this is a web page or XML, not a table. "
            "If it was downloaded, fetch the raw file instead."
        )
    reading = detect_dialect(sample, request)
    if not reading.rows:
        raise _empty(file, skip)
    free = format is None and options.delimiter is None and not options.header
    one_column = not reading.dialect.delimiter
    named = column_key(top[0].strip('"')) in wanted or (is_name(top[0]) and len(top[0].split()) == 1)
    if free and not reading.quoted and not (named if one_column else has_names(reading)):
        # Unquoted text beside a label has no steady count of cells.
        unsteady = reading.regular < 0.98 and reading.dialect.delimiter not in ("\t", WHITE_SPACE)
        if (one_column or unsteady) and (place := lines.find_label_place(top)):
            return lines.open_labelled(text, place, skip)
        if one_column and "text" in wanted:
            return lines.open_plain(text, "text", skip)
    return open_delimited(text, reading, skip, request)


def _empty(file: File, skip: int) -> PacelineError:
    if skip:
        return PacelineError(
            f"{file.name}: nothing is left after the first {skip:,} lines. Lower data.read.skip_rows."
        )
    return EmptyFile(f"{file.name}: this file is empty. Check that it was saved or copied in full.")
