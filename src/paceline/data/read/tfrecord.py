"""TFRecord files of tf.Example records, without TensorFlow."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from paceline.checksums import masked_crc
from paceline.data.cells import arrow
from paceline.data.read.decoding import too_long
from paceline.data.read.files import EmptyFile, File
from paceline.data.read.limits import CHUNK_ROWS, MAX_ROW_BYTES, batched
from paceline.data.read.table import Chunk, Part, Wanted, numbered, require_width
from paceline.errors import PacelineError
from paceline.storage import FileError

_TEXT_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r"))


@dataclass
class _Feature:
    """What all the records say about one feature."""

    kind: str | None = None
    several: bool = False
    binary: bool = False


def is_tfrecord(start: bytes) -> bool:
    # A length under 4 GB ends in four zero bytes, which spares text files the import of the CRC library.
    return len(start) >= 12 and start[4:8] == bytes(4) and masked_crc(start[:8]) == start[8:12]


def open_tfrecord(file: File, wanted: Wanted) -> Part:
    return open_tfrecords([file])[0]


def open_tfrecords(files: Sequence[File]) -> list[Part]:
    """All shards are scanned first: one record with two values makes a feature a list in every shard."""
    features: dict[str, _Feature] = {}
    for file in files:
        for number, (example, _) in enumerate(_examples(file), 1):
            for name, feature in example.items():
                place = f'{file.name}, record {number}: feature "{name}"'
                _observe(features.setdefault(name, _Feature()), feature, place)
            require_width(len(features), file.name)
    if not features:
        raise EmptyFile(f"{files[0].name}: it is empty, or its records have no features. Write it again.")
    features = dict(sorted(features.items()))

    def part(file: File) -> Part:
        layout = ", ".join(filter(None, ["TFRecord", file.compression()]))
        return Part(file.name, list(features), layout, lambda: _chunks(file, features))

    return [part(file) for file in files]


def _observe(known: _Feature, feature: Any, place: str) -> None:
    kind = feature.WhichOneof("kind")
    values = getattr(feature, kind).value if kind else ()
    if not values:
        return
    if known.kind not in (None, kind):
        if "bytes_list" in (kind, known.kind):
            raise PacelineError(
                f"{place} holds bytes in some records and numbers in others. Write it with one type."
            )
        kind = "float_list"
    known.kind = kind
    known.several |= len(values) > 1
    if kind == "bytes_list" and not known.binary:
        known.binary = not all(map(_is_text, values))


def _is_text(value: bytes) -> bool:
    """Dark raw pixels are valid UTF-8 too, but they are full of control characters."""
    try:
        value.decode()
    except UnicodeDecodeError:
        return False
    return len(value) - len(value.translate(None, _TEXT_CONTROLS)) <= 0.02 * len(value) and b"\0" not in value


def _chunks(file: File, features: dict[str, _Feature]) -> Iterator[Chunk]:
    done = 0
    for batch in batched(_examples(file), lambda record: record[1], CHUNK_ROWS // 8):
        arrays = [_column([row.get(name) for row, _ in batch], known) for name, known in features.items()]
        yield Chunk(pa.Table.from_arrays(arrays, list(features)), numbered(file.name, "record", done))
        done += len(batch)


def _column(cells: list[Any], known: _Feature) -> pa.Array:
    kinds = [None if cell is None else cell.WhichOneof("kind") for cell in cells]
    lists = [getattr(cell, kind).value[:] if kind else None for cell, kind in zip(cells, kinds, strict=True)]
    if known.several:
        values = [value for items in lists for value in items or ()]
    else:
        values = [items[0] if items else None for items in lists]
    if known.kind in ("float_list", "int64_list"):
        dtype = np.float32 if known.kind == "float_list" else np.int64
        array = arrow.from_numpy(np.array(values, dtype)) if known.several else arrow.numbers(values, dtype)
    else:
        array = arrow.binaries(values) if known.binary else arrow.binaries(values).cast(pa.string())
    lengths = [None if items is None else len(items) for items in lists]
    return arrow.lists(lengths, array) if known.several else array


def _examples(file: File) -> Iterator[tuple[Any, int]]:
    """Each record's map of features, and its size."""
    from google.protobuf.message import DecodeError

    def fault(cause: str) -> PacelineError:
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
                raise fault("the file is truncated")
            if masked_crc(header[:8]) != header[8:]:
                raise fault(
                    "the checksum of its length is wrong, so the file is damaged or is not a TFRecord file"
                )
            (length,) = struct.unpack("<Q", header[:8])
            if length > MAX_ROW_BYTES:
                raise too_long(f"{file.name}, record {number}")
            payload, checksum = take(length), take(4)
            if len(checksum) < 4:
                raise fault("the file is truncated")
            if masked_crc(payload) != checksum:
                raise fault("its checksum is wrong, so the file is damaged")
            try:
                example = _example_class().FromString(payload)
            except DecodeError:
                raise fault("it is not a tf.Example") from None
            if example.feature_lists:
                raise PacelineError(
                    f"{file.name}: it holds tf.SequenceExample records. Write them as tf.Example."
                )
            yield example.features.feature, length
            number += 1


@cache
def _example_class() -> Any:
    """tf.Example, from descriptors in a private pool, which cannot clash with TensorFlow's own."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")

    def add(
        message: Any, name: str, number: int, kind: int | str, repeated: bool = False, **more: int
    ) -> None:
        typed = {"type": field.TYPE_MESSAGE, "type_name": kind} if isinstance(kind, str) else {"type": kind}
        label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
        message.field.add(name=name, number=number, label=label, **typed, **more)

    feature = file.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    kinds = {"bytes": field.TYPE_BYTES, "float": field.TYPE_FLOAT, "int64": field.TYPE_INT64}
    for number, (name, kind) in enumerate(kinds.items(), 1):
        add(file.message_type.add(name=f"{name.title()}List"), "value", 1, kind, repeated=True)
        add(feature, f"{name}_list", number, f".{name.title()}List", oneof_index=0)
    features = file.message_type.add(name="Features")
    entry = features.nested_type.add(name="FeatureEntry")
    entry.options.map_entry = True
    add(entry, "key", 1, field.TYPE_STRING)
    add(entry, "value", 2, ".Feature")
    add(features, "feature", 1, ".Features.FeatureEntry", repeated=True)
    example = file.message_type.add(name="Example")
    add(example, "features", 1, ".Features")
    add(example, "feature_lists", 2, field.TYPE_BYTES)  # only so that a SequenceExample is noticed
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
