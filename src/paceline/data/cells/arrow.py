"""Convert between Arrow and Python or NumPy through raw buffers.

`pa.array`, `pa.scalar` and `to_numpy` import pandas wherever it is installed, which takes longer than
reading most files. So does any compute function that is given a plain Python value. These do not.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

SPAN_FIELDS = {"start": int, "end": int, "label": str, "text": str, "confidence": float}


def strings(values: Sequence[str | None]) -> pa.Array:
    """Return an Arrow string array, with null for None."""
    return _pack_bytes([None if v is None else v.encode("utf-8", "replace") for v in values], pa.string())


def binaries(values: Sequence[bytes | None]) -> pa.Array:
    """Return an Arrow binary array, with null for None."""
    return _pack_bytes(values, pa.binary())


def string(value: str | None) -> pa.Scalar:
    return strings([value])[0]


def from_numpy(values: np.ndarray, present: np.ndarray | None = None) -> pa.Array:
    """Convert numbers or booleans to an Arrow array that is null where `present` is false."""
    values = np.ascontiguousarray(values, dtype=values.dtype.newbyteorder("="))
    content = _pack_bits(values) if values.dtype == bool else pa.py_buffer(values)
    validity = None if present is None else _pack_bits(present)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, content])


def numbers(values: Sequence[float | None], dtype: type) -> pa.Array:
    """Return an Arrow array of the NumPy type `dtype`, with null for None."""
    filled: np.ndarray = np.array([0 if value is None else value for value in values], dtype)
    return from_numpy(filled, _mask_present(values))


def typed(values: list[Any], kind: type) -> pa.Array:
    """Return values of type str, bool, int or float, or lists of predicted spans, as an array."""
    if kind is list:
        items = [item for value in values for item in value or ()]
        fields = [typed([item[name] for item in items], field) for name, field in SPAN_FIELDS.items()]
        lengths = [None if value is None else len(value) for value in values]
        return lists(lengths, pa.StructArray.from_arrays(fields, list(SPAN_FIELDS)))
    if kind is str:
        return strings(values)
    if kind is int and any(value is not None and value >= 2**63 for value in values):
        return numbers(values, np.uint64)
    return numbers(values, {bool: np.bool_, int: np.int64}.get(kind, np.float64))


def lists(lengths: Sequence[int | None], items: pa.Array) -> pa.Array:
    """Group `items` into consecutive lists of the given lengths. A length of None gives a null."""
    buffers = [_pack_bits(_mask_present(lengths)), _pack_offsets([length or 0 for length in lengths])]
    return pa.Array.from_buffers(pa.list_(items.type), len(lengths), buffers, children=[items])


def to_numpy(array: pa.Array, fill: float = 0) -> np.ndarray:
    """Convert numbers or booleans to NumPy, with `fill` for nulls. The result may be read-only."""
    start, stop = array.offset, array.offset + len(array)
    content = array.buffers()[1] or b""
    if pa.types.is_boolean(array.type):
        values = _unpack_bits(content, start, stop)
    else:
        integer_kind = "u" if pa.types.is_unsigned_integer(array.type) else "i"
        kind = "f" if pa.types.is_floating(array.type) else integer_kind
        dtype = np.dtype(f"{kind}{array.type.bit_width // 8}")
        values = np.frombuffer(content, dtype, stop)[start:] if len(array) else np.empty(0, dtype)
    if array.null_count:
        return np.where(_unpack_bits(array.buffers()[0], start, stop), values, values.dtype.type(fill))
    return values


def contiguous(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return a chunked array as a single array."""
    if not isinstance(array, pa.ChunkedArray):
        return array
    if array.num_chunks == 0:
        return pa.nulls(0, array.type)
    return array.chunk(0) if array.num_chunks == 1 else pa.concat_arrays(array.chunks)


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def is_bytes(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def is_tensor(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.FixedShapeTensorType)


def _pack_bytes(values: Sequence[bytes | None], arrow_type: pa.DataType) -> pa.Array:
    """Build a string or binary array from its validity, offset and data buffers."""
    filled = [value or b"" for value in values]
    validity, offsets = _pack_bits(_mask_present(values)), _pack_offsets(list(map(len, filled)))
    return pa.Array.from_buffers(arrow_type, len(values), [validity, offsets, pa.py_buffer(b"".join(filled))])


def _mask_present(values: Sequence[object]) -> np.ndarray:
    return np.array([value is not None for value in values], bool)


def _pack_offsets(lengths: Sequence[int]) -> pa.Buffer:
    """Return the Arrow offsets buffer for values of the given lengths."""
    return pa.py_buffer(np.cumsum([0, *lengths], dtype=np.int32))


def _pack_bits(flags: np.ndarray) -> pa.Buffer:
    """Pack booleans into an Arrow bitmap."""
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _unpack_bits(bits: pa.Buffer, start: int, stop: int) -> np.ndarray:
    """Return the bits from `start` to `stop` of an Arrow bitmap as booleans."""
    return np.unpackbits(np.frombuffer(bits, np.uint8), count=stop, bitorder="little")[start:].view(bool)
