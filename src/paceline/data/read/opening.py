"""Opens a source as a table: finds its files, and gives each to the reader for its content."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from paceline import notices, storage
from paceline.config.data import ReadOptions
from paceline.data.cells import arrow
from paceline.data.read import tfrecord
from paceline.data.read.files import IMAGE_SUFFIXES, EmptyFile, File, find_files, fingerprint, source_name
from paceline.data.read.folders import open_examples
from paceline.data.read.formats import DATA_SUFFIXES, format_of, reader_of
from paceline.data.read.splits import are_classes, split_of
from paceline.data.read.table import Chunk, Part, ReadRequest, Table, column_key
from paceline.data.read.tagged import with_tags_as_spans
from paceline.errors import PacelineError, pluralize, quote_all


def open_table(
    source: Any,
    options: ReadOptions,
    *,
    expected: Sequence[str] = (),
    max_bad_rows: float = 0.0,
    keep_bad_rows: bool = False,
    encodings: Mapping[str, str] | None = None,
    head_types: Mapping[str, str | None] | None = None,
) -> Table:
    """Open a path, pattern, folder, URL, database, "-" for standard input, or a table in memory.

    `expected` are columns that the caller will look for, which helps to tell a header from data. With
    `keep_bad_rows` even an unreadable row stays; otherwise up to the share `max_bad_rows` is skipped.
    `encodings` are those of an earlier `Table`, and stand in for the guess. `head_types` names the
    targets. Those with no type, or with `spans`, may be read from tags of tokens.
    """
    request = ReadRequest(options, expected, dict(encodings or {}), keep_bad_rows, head_types or {})
    make_table = partial(
        Table, max_bad_rows=max_bad_rows, keep_bad_rows=keep_bad_rows, guessed_encodings=request.encodings
    )
    if not isinstance(source, str | os.PathLike):
        from paceline.data.read.frames import frame_fingerprint, open_frame

        part = with_tags_as_spans(open_frame(source), request)
        return make_table(part.name, [part], os.getcwd(), lambda: frame_fingerprint(part))
    source = os.fspath(source)
    name = source_name(source)
    if storage.is_database(source):
        from paceline.data.read.sql import open_postgresql

        part = with_tags_as_spans(open_postgresql(source, request), request)
        return make_table(name, [part], os.getcwd(), lambda: part.digest)
    files, folder = find_files(source)
    if files[0].path:  # the content of a folder or a zip file
        _refuse_mixed_splits(files, name)
        if examples := open_examples(files, name, request):
            part, used_files = examples
            return make_table(name, [part], folder, lambda: fingerprint(used_files, with_paths=True))
        files = _select_data_files(files, name)
    parts = [_with_partitions(part, name, request) for part in _open_parts(files, request)]
    results = "".join(part.digest for part in parts)
    if options.query and not results:
        notices.warn(f"{name} is no database, so the query does not apply to it, and all of it is read.")
    has_files = not all(part.digest for part in parts)
    return make_table(name, parts, folder, lambda: results + (fingerprint(files) if has_files else ""))


def _open_parts(files: list[File], request: ReadRequest) -> list[Part]:
    """Open each file with its format's reader, skipping empty shards. Later files may lack the header."""
    files = [file for file in files if file.head(1)] or files[:1]
    formats = [request.options.format or format_of(file) for file in files]
    if set(formats) == {"tfrecord"}:
        return tfrecord.open_tfrecords(files)
    parts: list[Part] = []
    empty_error = None
    for file, format in zip(files, formats, strict=True):
        try:
            parts.append(with_tags_as_spans(reader_of(format)(file, request), request, file))
        except EmptyFile as error:  # parallel jobs often leave an empty shard
            empty_error = empty_error or error
            continue
        first, last = parts[0].columns, parts[-1].columns
        if last == [f"column_{i + 1}" for i in range(len(first))]:  # a file cut into shards has one header
            parts[-1] = _rename_columns(parts[-1], first)
        request = replace(request, expected=first)
    if not parts and empty_error:
        raise empty_error
    return parts


def _rename_columns(part: Part, columns: list[str]) -> Part:
    def read() -> Iterator[Chunk]:
        return (replace(chunk, rows=chunk.rows.rename_columns(columns)) for chunk in part.read())

    return replace(part, columns=columns, read=read)


def _select_data_files(files: list[File], name: str) -> list[File]:
    """Return the files of a folder that hold its table, and report those that are skipped."""
    tables = [file for file in files if file.suffix in DATA_SUFFIXES]
    # JSON beside other tables describes them.
    tables = [file for file in tables if file.suffix != ".json"] or tables
    if not tables or (all(file.suffix == ".json" for file in tables) and len(tables) < len(files) / 2):
        rest = [file for file in files if file.suffix not in (".json", *IMAGE_SUFFIXES)]
        tables = rest or tables or files
    kept = {file.path for file in tables}
    others = [file.path for file in files if file.path not in kept and file.suffix not in IMAGE_SUFFIXES]
    if others:
        skipped = f"{pluralize(len(others), 'file')} of another kind: {quote_all(others, 3)}"
        notices.inform(f"{name}: passed over {skipped}.")
    return tables


def _refuse_mixed_splits(files: list[File], name: str) -> None:
    """Raise if a folder holds several splits, since reading them as one table would spoil every metric."""
    name_by_split = {
        split_of(part): part for part in {part for file in files for part in _list_split_candidates(file)}
    }
    splits = sorted(part for split, part in name_by_split.items() if split)
    if "train" in name_by_split and len(splits) > 1 and not are_classes([file.path for file in files]):
        remedy = "Unpack it and name the folder" if files[0].archive else "Name one of them"
        raise PacelineError(f"{name}: it holds several splits, {quote_all(splits)}. {remedy}.")


def _list_split_candidates(file: File) -> list[str]:
    """Return the components of a path that could name a split. An example's own file name cannot."""
    parts = file.path.split("/")
    is_table = file.suffix in DATA_SUFFIXES or (len(parts) == 1 and file.suffix not in IMAGE_SUFFIXES)
    return parts if is_table else parts[:-1][:1]


def _with_partitions(part: Part, source: str, request: ReadRequest) -> Part:
    """Return the part with a column added for each Hive-style folder in its path, such as region=north.

    A folder that the source itself names is the same for all rows, and counts only if it is asked for.
    """
    expected, existing = (set(map(column_key, names)) for names in (request.expected, part.columns))
    values: dict[str, str | None] = {}
    for folder in part.name.split("/")[:-1]:
        key, equals, value = map(unquote, folder.partition("="))
        is_wanted = folder not in source.split("/") or column_key(key) in expected
        if key and equals and is_wanted and column_key(key) not in existing:
            values[key] = None if value == "__HIVE_DEFAULT_PARTITION__" else value

    def read() -> Iterator[Chunk]:
        for chunk in part.read():
            added = [pa.repeat(arrow.string(value), len(chunk)) for value in values.values()]
            yield replace(chunk, rows=pa.Table.from_arrays([*chunk.rows.columns, *added], columns))

    columns = [*part.columns, *values]
    return replace(part, columns=columns, read=read, partitions=values) if values else part
