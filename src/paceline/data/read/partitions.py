"""Reads Hive-style partitions: folders named as in region=north, which hold a column of the files below."""

from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import unquote

import pyarrow as pa

from paceline.data.cells import arrow
from paceline.data.read.table import Chunk, Part, ReadRequest, column_key


def with_partitions(part: Part, source: str, request: ReadRequest) -> Part:
    """Return the part with a column added for each key=value folder in its path.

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
