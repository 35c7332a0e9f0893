"""From a source to a table: find its files, and give each to the reader for its content."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

from paceline import notices, storage
from paceline.config.reading import ReadOptions
from paceline.data.read import tfrecord
from paceline.data.read.files import (
    PICTURE_SUFFIXES,
    EmptyFile,
    File,
    find_files,
    fingerprint,
    is_document_zip,
    open_zip,
)
from paceline.data.read.folders import DATA_SUFFIXES, open_examples
from paceline.data.read.splits import split_of
from paceline.data.read.table import Chunk, Part, Request, Table
from paceline.data.read.text_formats import open_text
from paceline.errors import PacelineError, counted, quoted

# Each binary format's first bytes, and the module and function that read it. Anything else is text.
# A reader is imported when it is needed, so that a mistake in a command is answered quickly.
_BINARY = {
    "parquet": (rb"PAR1[\x00-\x1f]", "columnar", "open_parquet"),
    "arrow": (rb"ARROW1\x00|\xff\xff\xff\xff", "columnar", "open_arrow"),
    "xlsx": (rb"\xd0\xcf\x11\xe0", "workbook", "open_workbook"),
    "npz": (rb"\x93NUMPY", "npz", "open_npz"),
}


def open_table(
    source: Any,
    options: ReadOptions,
    *,
    expected: Sequence[str] = (),
    max_bad_rows: float = 0.0,
    keep_bad_rows: bool = False,
) -> Table:
    """Open a path, pattern, folder, URL, "-" for standard input, or a table in memory.

    `expected` are columns that the caller will look for, which helps to tell a header from data. With
    `keep_bad_rows` an unreadable row stays, as nulls; otherwise up to the share `max_bad_rows` is skipped.
    """
    policy: dict[str, Any] = {"max_bad_rows": max_bad_rows, "keep_bad_rows": keep_bad_rows}
    if not isinstance(source, str | os.PathLike):
        from paceline.data.read.frames import frame_fingerprint, open_frame

        part = open_frame(source)
        return Table(
            part.name, [part], folder=os.getcwd(), fingerprint=lambda: frame_fingerprint(part), **policy
        )
    source = os.fspath(source)
    name = "standard input" if source == "-" else storage.redact(source)
    request = Request(options, expected)
    files, folder = find_files(source)
    if files[0].path:  # the content of a folder or a zip file
        _refuse_mixed_splits(files, name)
        if found := open_examples(files, name, request):
            part, used = found
            return Table(
                name, [part], folder=folder, fingerprint=lambda: fingerprint(used, with_paths=True), **policy
            )
        files = _data_files(files, name)
    return Table(
        name, _parts(files, request), folder=folder, fingerprint=lambda: fingerprint(files), **policy
    )


def format_of(file: File) -> str:
    """A binary format's name, or "text". The content decides, since names are often wrong."""
    start = file.head(12)
    if tfrecord.is_tfrecord(start):
        return "tfrecord"
    if start.startswith(b"PK\x03\x04"):
        with file.open_seekable() as stream:
            if format := is_document_zip(open_zip(stream, file.name).namelist()):
                return format
        raise PacelineError(
            f"{file.name}: this zip file lies inside a folder or another archive. Unpack it first."
        )
    for format, (magic, *_) in _BINARY.items():
        if re.match(magic, start):
            return format
    # A damaged first record hides the format, and the TFRecord reader says best what is wrong with it.
    damaged = b"\0" in start and any(suffix in file.name.lower() for suffix in tfrecord.SUFFIXES)
    return "tfrecord" if damaged else "text"


def _reader(format: str) -> Callable[[File, Request], Part]:
    if format not in _BINARY:
        return open_text
    _, module, function = _BINARY[format]
    return getattr(import_module(f"paceline.data.read.{module}"), function)


def _parts(files: list[File], request: Request) -> list[Part]:
    files = [file for file in files if file.head(1)] or files[:1]
    formats = [request.options.format or format_of(file) for file in files]
    if set(formats) == {"tfrecord"}:
        return tfrecord.open_tfrecords(files)
    parts: list[Part] = []
    empty = None
    for file, format in zip(files, formats, strict=True):
        try:
            if format == "tfrecord":
                parts += tfrecord.open_tfrecords([file])
            else:
                parts.append(_reader(format)(file, request))
        except EmptyFile as error:  # parallel jobs often leave an empty shard
            empty = empty or error
            continue
        first, last = parts[0].columns, parts[-1].columns
        if last == [f"column_{i + 1}" for i in range(len(first))]:  # a file cut into pieces has one header
            parts[-1] = _renamed(parts[-1], first)
        request = replace(request, expected=first)
    if not parts and empty:
        raise empty
    return parts


def _renamed(part: Part, columns: list[str]) -> Part:
    def read() -> Iterator[Chunk]:
        return (replace(chunk, rows=chunk.rows.rename_columns(columns)) for chunk in part.read())

    return replace(part, columns=columns, read=read)


def _data_files(files: list[File], name: str) -> list[File]:
    tables = [file for file in files if file.suffix in DATA_SUFFIXES]
    # JSON beside other tables describes them.
    tables = [file for file in tables if file.suffix != ".json"] or tables
    if not tables or (all(file.suffix == ".json" for file in tables) and len(tables) < len(files) / 2):
        tables = (
            [file for file in files if file.suffix not in (".json", *PICTURE_SUFFIXES)] or tables or files
        )
    kept = {file.path for file in tables}
    if others := [
        file.path for file in files if file.path not in kept and file.suffix not in PICTURE_SUFFIXES
    ]:
        notices.inform(
            f"{name}: passed over {counted(len(others), 'file')} of another kind: {quoted(others, 3)}."
        )
    return tables


def _refuse_mixed_splits(files: list[File], name: str) -> None:
    """Reading training and test rows as one table would spoil every score."""
    found = {split_of(part): part for part in {part for file in files for part in _naming_parts(file)}}
    splits = sorted(part for split, part in found.items() if split)
    classes = {file.path.partition("/")[0] for file in files if "/" in file.path}
    among_classes = set(splits) <= classes and len(classes) > 3 * len(splits) - 2
    if "train" in found and len(splits) > 1 and not among_classes:
        remedy = "Unpack it and name the folder" if files[0].archive else "Name one of them"
        raise PacelineError(f"{name}: it holds several splits, {quoted(splits)}. {remedy}.")


def _naming_parts(file: File) -> list[str]:
    """The parts of a path that could name a split. An example's own name does not."""
    parts = file.path.split("/")
    table = file.suffix in DATA_SUFFIXES or (len(parts) == 1 and file.suffix not in PICTURE_SUFFIXES)
    return parts if table else parts[:-1][:1]
