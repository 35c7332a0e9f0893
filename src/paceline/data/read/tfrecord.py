"""Reads TFRecord files of tf.Example records, without TensorFlow."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from paceline.charsets import is_utf8
from paceline.data.cells import arrow
from paceline.data.read.files import EmptyFile, File
from paceline.data.read.limits import CHUNK_ROWS, MAX_ROW_BYTES, batched, require_width, row_too_long
from paceline.data.read.table import Chunk, Part, ReadRequest, locate_by_number
from paceline.errors import PacelineError
from paceline.protobufs import masked_crc, message_class
from paceline.storage import FileError

_MESSAGES = {
    "Example": "Features features, bytes feature_lists",  # the second only shows a SequenceExample
    "Features": "FeatureEntry feature[]",
    "FeatureEntry": "string key, Feature value",
    "Feature": "BytesList bytes_list|, FloatList float_list|, Int64List int64_list|",
    "BytesList": "bytes value[]",
    "FloatList": "float value[]",
    "Int64List": "int64 value[]",
}
_TEXT_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r"))


@dataclass
class _FeatureSpec:
    """Describes a feature across all records: its type, and whether it holds lists or binary data."""

    kind: str | None = None
    several: bool = False
    binary: bool = False


def is_tfrecord(start: bytes) -> bool:
    # A length under 4 GB ends in four zero bytes, which spares text files the import of the CRC library.
    return len(start) >= 12 and start[4:8] == bytes(4) and masked_crc(start[:8]) == start[8:12]


def open_tfrecord(file: File, request: ReadRequest) -> Part:
    return open_tfrecords([file])[0]


def open_tfrecords(files: Sequence[File]) -> list[Part]:
    """Return a part for each shard.

    All shards are scanned first: one record with two values makes a feature a list in every shard.
    """
    features: dict[str, _FeatureSpec] = {}
    for file in files:
        for number, (example, _) in enumerate(_read_examples(file), 1):
            for name, feature in example.items():
                location = f'{file.name}, record {number}: feature "{name}"'
                _update_spec(features.setdefault(name, _FeatureSpec()), feature, location)
            require_width(len(features), file.name)
    if not features:
        raise EmptyFile(f"{files[0].name}: it is empty, or its records have no features. Write it again.")
    features = dict(sorted(features.items()))
    return [_build_part(file, features) for file in files]


def _update_spec(spec: _FeatureSpec, feature: Any, location: str) -> None:
    kind = feature.WhichOneof("kind")
    values = getattr(feature, kind).value if kind else ()
    if not values:
        return
    if spec.kind not in (None, kind):
        if "bytes_list" in (kind, spec.kind):
            raise PacelineError(
                f"{location} holds bytes in some records and numbers in others. Write it with one type."
            )
        kind = "float_list"
    spec.kind = kind
    spec.several |= len(values) > 1
    if kind == "bytes_list" and not spec.binary:
        spec.binary = not all(map(_is_text, values))


def _is_text(value: bytes) -> bool:
    """Return whether bytes are text. Dark raw pixels are valid UTF-8 too, but full of control characters."""
    if b"\0" in value or not is_utf8(value):
        return False
    return len(value) - len(value.translate(None, _TEXT_CONTROLS)) <= 0.02 * len(value)


def _build_part(file: File, features: dict[str, _FeatureSpec]) -> Part:
    def read() -> Iterator[Chunk]:
        rows_read = 0
        for batch in batched(_read_examples(file), lambda record: record[1], CHUNK_ROWS // 8):
            arrays = [_to_arrow([row.get(name) for row, _ in batch], spec) for name, spec in features.items()]
            rows = pa.Table.from_arrays(arrays, list(features))
            yield Chunk(rows, locate_by_number(file.name, "record", rows_read))
            rows_read += len(batch)

    return Part(file.name, list(features), ", ".join(filter(None, ["TFRecord", file.compression()])), read)


def _to_arrow(cells: list[Any], spec: _FeatureSpec) -> pa.Array:
    kinds = [None if cell is None else cell.WhichOneof("kind") for cell in cells]
    lists = [getattr(cell, kind).value[:] if kind else None for cell, kind in zip(cells, kinds, strict=True)]
    if spec.several:
        values = [value for items in lists for value in items or ()]
    else:
        values = [items[0] if items else None for items in lists]
    if spec.kind in ("float_list", "int64_list"):
        dtype = np.float32 if spec.kind == "float_list" else np.int64
        array = arrow.from_numpy(np.array(values, dtype)) if spec.several else arrow.numbers(values, dtype)
    else:
        array = arrow.binaries(values) if spec.binary else arrow.binaries(values).cast(pa.string())
    lengths = [None if items is None else len(items) for items in lists]
    return arrow.lists(lengths, array) if spec.several else array


def _read_examples(file: File) -> Iterator[tuple[Any, int]]:
    """Yield each record's map of features and its size in bytes, verifying the checksums."""
    from google.protobuf.message import DecodeError

    def make_error(cause: str) -> PacelineError:
        return PacelineError(f"{file.name}, record {number}: {cause}. Copy or write the file again.")

    def take(size: int) -> bytes:
        try:
            return stream.read(size)
        except FileError as error:  # a compressed file fails before its records can
            raise FileError(f"{file.name}, record {number}", error.cause) from None

    number = 1
    with file.open() as stream:
        while header := take(12):
            if len(header) < 12:
                raise make_error("the file is truncated")
            if masked_crc(header[:8]) != header[8:]:
                raise make_error(
                    "the checksum of its length is wrong, so the file is damaged or is not a TFRecord file"
                )
            (length,) = struct.unpack("<Q", header[:8])
            if length > MAX_ROW_BYTES:
                raise row_too_long(f"{file.name}, record {number}")
            payload, checksum = take(length), take(4)
            if len(checksum) < 4:
                raise make_error("the file is truncated")
            if masked_crc(payload) != checksum:
                raise make_error("its checksum is wrong, so the file is damaged")
            try:
                example = _build_example_class().FromString(payload)
            except DecodeError:
                raise make_error("it is not a tf.Example") from None
            if example.feature_lists:
                raise PacelineError(
                    f"{file.name}: it holds tf.SequenceExample records. Write them as tf.Example."
                )
            yield example.features.feature, length
            number += 1


@cache
def _build_example_class() -> Any:
    return message_class(_MESSAGES, "proto3")
