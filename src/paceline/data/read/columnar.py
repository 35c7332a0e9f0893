"""Reads Parquet and Arrow files, whose columns keep their types.

Arrow stores pandas' periods and intervals as plain integers and pairs. They are formatted as pandas writes
them to a CSV file, so that a frame and its files hold the same cells. pandas itself is not used, since a
Parquet file must be readable without it.
"""

import contextlib
import itertools
import json
import uuid
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from paceline.data.cells import arrow
from paceline.data.cells.label_types import CATEGORICAL
from paceline.data.cells.text import as_text, format_cell
from paceline.data.read.files import EmptyFile, File, translate_errors
from paceline.data.read.limits import CHUNK_BYTES, CHUNK_ROWS, MAX_ROW_BYTES, check_expansion, row_too_long
from paceline.data.read.table import Chunk, Part, ReadRequest, column_names, locate_by_number
from paceline.storage import FileError

_VARIABLE_LENGTH_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_UNNAMED_INDEX = "__index_level_"

_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
# NumPy's unit for each frequency. The capitals are the names of pandas before 2.2.
_UNITS = {
    "Y": "Y", "A": "Y", "M": "M", "D": "D", "B": "D", "W": "D", "h": "h", "H": "h", "min": "m", "T": "m",
    "s": "s", "S": "s", "ms": "ms", "L": "ms", "us": "us", "U": "us", "ns": "ns", "N": "ns",
}  # fmt: skip


class _Column(NamedTuple):
    name: str
    array: pa.Array
    dtype: str = ""  # as in `Part.dtypes`


def open_parquet(file: File, request: ReadRequest) -> Part:
    from pyarrow.parquet import ParquetFile

    open_reader = partial(ParquetFile, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)

    def batches() -> Iterator[pa.RecordBatch]:
        with file.open_seekable("Parquet") as stream:
            parquet = open_reader(stream)
            for group, rows in enumerate(chunk_rows):
                yield from parquet.iter_batches(rows, row_groups=[group], use_threads=False)

    with file.open_seekable("Parquet") as stream, _reject_int128(file.name):
        parquet, compressed_size, total, chunk_rows = open_reader(stream), stream.seek(0, 2), 0, []
        for group in range(parquet.num_row_groups):
            rows, size = parquet.metadata.row_group(group).num_rows, 0
            for increment in _iter_decoded_sizes(partial(open_reader, stream), parquet.metadata, group):
                check_expansion(file.name, total + (size := size + increment), compressed_size)
            if size > MAX_ROW_BYTES * max(rows, 1):
                raise row_too_long(file.name)
            total += size
            chunk_rows.append(_rows_per_chunk(rows, size))
        return build_typed_part(file.name, "Parquet", parquet.schema_arrow, batches)


def open_arrow(file: File, request: ReadRequest) -> Part:
    from pyarrow import ipc

    is_file_format = file.head(6) == b"ARROW1"
    open_reader = ipc.open_file if is_file_format else ipc.open_stream

    def batches() -> Iterator[pa.RecordBatch]:
        with file.open_seekable("Arrow") as stream:
            reader = open_reader(stream)
            total = 0
            stored = map(reader.get_batch, range(reader.num_record_batches)) if is_file_format else reader
            for batch in stored:
                batch.validate(full=True)
                check_expansion(file.name, total := total + _measure_decoded_size(batch), file.size())
                yield batch

    with file.open_seekable("Arrow") as stream, _reject_int128(file.name):
        return build_typed_part(file.name, "Arrow", open_reader(stream).schema, batches)


def build_typed_part(
    name: str, description: str, schema: pa.Schema, batches: Callable[[], Iterable[pa.RecordBatch]]
) -> Part:
    """Return the part for typed batches, applying pandas' metadata about the index and the categories."""
    with translate_errors(name, description):
        pandas = schema.pandas_metadata or {}
        column_metadata = {entry.get("field_name"): entry for entry in pandas.get("columns", ())}
        names = {
            i: label
            for i, field in enumerate(schema)
            if (label := _choose_column_name(field, schema, column_metadata)) is not None
        }
        fields = {i: schema.field(i).with_name(names[i]) for i in names if not _is_plain(schema.field(i))}
        ranges = _find_range_indexes(pandas.get("index_columns", ()), schema, batches)

        def to_columns(arrays: list[pa.Array], start: int, stop: int) -> list[_Column]:
            stored = (
                _to_plain_columns(fields[i], arrays[i]) if i in fields else [_Column(name, arrays[i])]
                for i, name in names.items()
            )
            from_ranges = (
                _Column(label, arrow.from_numpy(np.array(values[start:stop], np.int64)))
                for label, values in ranges.items()
            )
            return [*itertools.chain(*stored), *from_ranges]

        empty = to_columns([pa.nulls(0, arrow_type) for arrow_type in schema.types], 0, 0)
    columns = column_names([column.name for column in empty], name)
    if not columns:
        raise EmptyFile(f"{name}: it has no columns. Check that the table was saved in full.")
    # Parquet keeps a dictionary only for text, so categories of numbers are known only from pandas' metadata.
    categorical = {key for key, entry in column_metadata.items() if entry.get("pandas_type") == "categorical"}
    dtypes = {
        final_name: column.dtype or CATEGORICAL
        for final_name, column in zip(columns, empty, strict=True)
        if column.dtype or column.name in categorical
    }

    def read() -> Iterator[Chunk]:
        rows_read = 0
        for batch in batches():
            step = _rows_per_chunk(batch.num_rows, _measure_decoded_size(batch) if batch.num_rows > 1 else 0)
            for start in range(0, batch.num_rows, step):
                chunk = batch.slice(start, step)
                with translate_errors(name, description):
                    plain = to_columns(chunk.columns, rows_read, rows_read + chunk.num_rows)
                    rows = pa.Table.from_arrays([column.array for column in plain], columns)
                    rows.validate(full=True)
                yield Chunk(rows, locate_by_number(name, "row", rows_read))
                rows_read += chunk.num_rows

    info = (schema.metadata or {}).get(b"huggingface", b"")
    return Part(name, columns, description, read, dtypes=dtypes, dataset_info=info)


@contextlib.contextmanager
def _reject_int128(name: str) -> Iterator[None]:
    """Raise a specific error for Polars' 128-bit integers, so that the file is not reported as damaged."""
    try:
        yield
    except pa.ArrowNotImplementedError as error:
        if "64 bits" not in str(error):
            raise
        raise FileError(
            name, "it has a column of 128-bit integers, which Arrow cannot read. Cast it to Int64 or String."
        ) from None


def _choose_column_name(field: pa.Field, schema: pa.Schema, column_metadata: dict[str, Any]) -> str | None:
    """Return a field's column name, or None for an index of pandas that is row numbers or repeats a column.

    An index without a name gets the one that it has in the frame's CSV file.
    """
    level = field.name.removeprefix(_UNNAMED_INDEX).removesuffix("__")
    if not (field.name.startswith(_UNNAMED_INDEX) and level.isdecimal()):
        return field.name
    is_numbers = arrow.is_number(field.type) and not _extension_of(field)[0]
    name = f"column_{int(level) + 1}"
    is_repeat = column_metadata.get(field.name, {}).get("name") is not None or name in schema.names
    return None if is_numbers or is_repeat or pa.types.is_null(field.type) else name


def _find_range_indexes(
    levels: Iterable[Any], schema: pa.Schema, batches: Callable[[], Iterable[pa.RecordBatch]]
) -> dict[str, range]:
    """Return the named indexes, such as consecutive years, that pandas stored as a range and not a column."""
    ranges = {
        str(level["name"]): range(level["start"], level["stop"], level["step"])
        for level in levels
        if isinstance(level, dict) and level["name"] is not None and str(level["name"]) not in schema.names
    }
    rows = sum(batch.num_rows for batch in batches()) if ranges else 0
    # The metadata survives a filter on the table, and then describes other rows.
    return {name: values for name, values in ranges.items() if len(values) == rows}


def _iter_decoded_sizes(reopen: Callable[..., Any], metadata: Any, group: int) -> Iterator[int]:
    """Yield a row group's decoded size in increments, as its recorded size counts a repeated value once."""
    row_group = metadata.row_group(group)
    columns = [row_group.column(i) for i in range(row_group.num_columns)]
    yield max(row_group.total_byte_size, sum(column.num_values for column in columns))
    text_columns = (column for column in columns if column.physical_type == "BYTE_ARRAY")
    encoded = (column for column in text_columns if column.has_dictionary_page)
    # A column that takes much room as it is stored is mostly not repeats, and would be slow to read twice.
    if paths := [column.path_in_schema for column in encoded if column.total_compressed_size < CHUNK_BYTES]:
        parquet = reopen(metadata=metadata, read_dictionary=paths)
        for batch in parquet.iter_batches(row_groups=[group], columns=paths, use_threads=False):
            yield sum(map(_count_repeated_bytes, batch.columns))


def _measure_decoded_size(batch: pa.RecordBatch) -> int:
    """Return a batch's size in bytes once its dictionaries are decoded."""
    return batch.nbytes + sum(map(_count_repeated_bytes, batch.columns))


def _count_repeated_bytes(array: pa.Array) -> int:
    """Return how many bytes decoding an array's dictionaries would add."""
    if pa.types.is_struct(array.type):
        return sum(map(_count_repeated_bytes, array.flatten()))
    if arrow.is_list(array.type):
        return _count_repeated_bytes(array.flatten())
    if not pa.types.is_dictionary(array.type) or array.type.value_type not in _VARIABLE_LENGTH_TYPES:
        return 0
    lengths = pc.binary_length(array.dictionary)
    return max(0, (pc.sum(lengths.take(array.indices)).as_py() or 0) - (pc.sum(lengths).as_py() or 0))


def _rows_per_chunk(rows: int, size: int) -> int:
    return max(1, min(CHUNK_ROWS, 2 * CHUNK_BYTES * rows // max(size, 1)))


def _is_plain(field: pa.Field) -> bool:
    """Return whether a field needs no conversion, as most of a table's do not."""
    return pa.types.is_primitive(kind := field.type) and arrow.is_number(kind) and not _extension_of(field)[0]


def _to_plain_columns(field: pa.Field, array: pa.Array) -> list[_Column]:
    """Return a field in the few types that the rest of Paceline knows. A struct gives several columns."""
    name, (extension, parameters) = field.name, _extension_of(field)
    if pa.types.is_dictionary(array.type):
        return [
            _Column(column.name, column.array.take(array.indices), column.dtype or CATEGORICAL)
            for column in _to_plain_columns(field.with_type(array.type.value_type), array.dictionary)
        ]
    if isinstance(array, pa.ExtensionArray) and not arrow.is_tensor(array.type):
        array = array.storage
    if extension == "pandas.period":
        return [_Column(name, _format_periods(array, parameters["freq"]), f"period[{parameters['freq']}]")]
    if extension == "pandas.interval":
        intervals = _format_intervals(array, parameters["closed"])
        return [_Column(name, intervals, f"interval[{array.type[0].type}]")]
    if extension == "arrow.uuid":
        texts = [cell and str(uuid.UUID(bytes=cell)) for cell in array.to_pylist()]
        return [_Column(name, arrow.strings(texts))]
    if pa.types.is_run_end_encoded(array.type):
        return _to_plain_columns(field.with_type(array.type.value_type), pc.run_end_decode(array))
    if pa.types.is_struct(array.type):
        parts = {part.name: (part, values) for part, values in zip(array.type, array.flatten(), strict=True)}
        if set(parts) == {"bytes", "path"}:  # an image, as Hugging Face stores one
            return _to_plain_columns(parts["bytes"][0].with_name(name), parts["bytes"][1])
        inner = (
            _to_plain_columns(part.with_name(f"{name}.{key}"), values)
            for key, (part, values) in parts.items()
        )
        return list(itertools.chain(*inner))
    if pa.types.is_union(array.type) or pa.types.is_interval(array.type):  # Parquet has neither
        array = as_text(array)
    if pa.types.is_list_view(array.type) or pa.types.is_large_list_view(array.type):
        array = arrow.lists(pc.list_value_length(array).to_pylist(), array.flatten())
    if arrow.is_list(array.type) and pa.types.is_dictionary(array.type.value_type):
        array = array.cast(pa.large_list(array.type.value_type.value_type))
    if arrow.is_text(array.type) or pa.types.is_null(array.type):
        return [_Column(name, array.cast(pa.string()))]
    return [_Column(name, array.cast(pa.binary()) if arrow.is_bytes(array.type) else array)]


def _extension_of(field: pa.Field) -> tuple[str, dict[str, Any]]:
    """Return the name of a field's extension type, or "", and its parameters if it is one of pandas.

    Until pandas is imported, Arrow does not know these types and keeps them in the field's metadata.
    """
    if isinstance(field.type, pa.ExtensionType):
        name, serialized = field.type.extension_name, field.type.__arrow_ext_serialize__()
    elif isinstance(field.type, pa.BaseExtensionType):
        return field.type.extension_name, {}
    else:
        metadata = field.metadata or {}
        name = metadata.get(b"ARROW:extension:name", b"").decode(errors="replace")
        serialized = metadata.get(b"ARROW:extension:metadata", b"{}")
    return name, json.loads(serialized) if name.startswith("pandas.") else {}


def _format_periods(ordinals: pa.Array, frequency: str) -> pa.Array:
    """Return periods as text, such as "2021Q1", "2021-03" or "2021-03-01/2021-03-07"."""
    base, _, anchor = frequency.lstrip("0123456789").partition("-")
    numbers, rows = np.unique(arrow.to_numpy(ordinals), return_inverse=True)
    if base == "Q":
        texts = [f"{1970 + number // 4}Q{number % 4 + 1}" for number in numbers.tolist()]
    elif base == "W":
        last_days = (7 * numbers - 4 + _WEEKDAYS.index(anchor or "SUN")).astype("datetime64[D]")
        texts = [f"{day - np.timedelta64(6, 'D')}/{day}" for day in last_days]
    else:
        if base == "B":
            numbers = (numbers + 3) // 5 * 7 + (numbers + 3) % 5 - 3
        starts, minutes = numbers.astype(f"datetime64[{_UNITS[base]}]"), ":00" if _UNITS[base] == "h" else ""
        texts = [text.replace("T", " ") + minutes for text in np.datetime_as_string(starts).tolist()]
    return arrow.strings(texts).take(arrow.from_numpy(rows, arrow.to_numpy(ordinals.is_valid())))


def _format_intervals(pairs: pa.StructArray, closed: str) -> pa.Array:
    """Return intervals as text, such as "(0.5, 10.0]"."""
    opening, closing = "[" if closed in ("left", "both") else "(", "]" if closed in ("right", "both") else ")"
    as_string = format_cell if pa.types.is_duration(pairs.type[0].type) else str
    ends = zip(*(side.to_pylist() for side in pairs.flatten()), strict=True)
    texts = [
        None if left is None else f"{opening}{as_string(left)}, {as_string(right)}{closing}"
        for left, right in ends
    ]
    return arrow.strings(texts)
