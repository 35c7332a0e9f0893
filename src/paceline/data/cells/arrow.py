"""Between Arrow and Python or NumPy, by way of buffers.

`pa.array`, `pa.scalar` and `to_numpy` import pandas wherever it is installed, which takes longer than
reading most files. So does any compute function that is given a plain Python value. These do not.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa


def strings(values: Sequence[str | None]) -> pa.Array:
    return _packed([None if v is None else v.encode("utf-8", "replace") for v in values], pa.string())


def binaries(values: Sequence[bytes | None]) -> pa.Array:
    return _packed(values, pa.binary())


def string(value: str | None) -> pa.Scalar:
    return strings([value])[0]


def from_numpy(values: np.ndarray, present: np.ndarray | None = None) -> pa.Array:
    """Numbers or booleans, null where `present` is false."""
    values = np.ascontiguousarray(values, dtype=values.dtype.newbyteorder("="))
    content = _bits(values) if values.dtype == bool else pa.py_buffer(values)
    validity = None if present is None else _bits(present)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, content])


def numbers(values: Sequence[float | None], dtype: type) -> pa.Array:
    filled: np.ndarray = np.array([0 if value is None else value for value in values], dtype)
    return from_numpy(filled, _present(values))


def typed(values: list[Any], kind: type) -> pa.Array:
    """Return values of type str, bool, int or float as an array."""
    if kind is str:
        return strings(values)
    if kind is int and any(value is not None and value >= 2**63 for value in values):
        return numbers(values, np.uint64)
    return numbers(values, {bool: np.bool_, int: np.int64}.get(kind, np.float64))


def lists(lengths: Sequence[int | None], items: pa.Array) -> pa.Array:
    """Consecutive runs of `items`, with a null where the length is None."""
    buffers = [_bits(_present(lengths)), _offsets([length or 0 for length in lengths])]
    return pa.Array.from_buffers(pa.list_(items.type), len(lengths), buffers, children=[items])


def to_numpy(array: pa.Array, fill: float = 0) -> np.ndarray:
    """Numbers or booleans, with `fill` for nulls. The result may be read-only."""
    start, stop = array.offset, array.offset + len(array)
    content = array.buffers()[1] or b""
    if pa.types.is_boolean(array.type):
        values = _unpacked(content, start, stop)
    else:
        whole = "u" if pa.types.is_unsigned_integer(array.type) else "i"
        kind = "f" if pa.types.is_floating(array.type) else whole
        dtype = np.dtype(f"{kind}{array.type.bit_width // 8}")
        values = np.frombuffer(content, dtype, stop)[start:] if len(array) else np.empty(0, dtype)
    if array.null_count:
        return np.where(_unpacked(array.buffers()[0], start, stop), values, values.dtype.type(fill))
    return values


def contiguous(array: pa.Array | pa.ChunkedArray) -> pa.Array:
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


def _packed(values: Sequence[bytes | None], kind: pa.DataType) -> pa.Array:
    filled = [value or b"" for value in values]
    buffers = [_bits(_present(values)), _offsets(list(map(len, filled))), pa.py_buffer(b"".join(filled))]
    return pa.Array.from_buffers(kind, len(values), buffers)


def _present(values: Sequence[object]) -> np.ndarray:
    return np.array([value is not None for value in values], bool)


def _offsets(lengths: Sequence[int]) -> pa.Buffer:
    return pa.py_buffer(np.cumsum([0, *lengths], dtype=np.int32))


def _bits(flags: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _unpacked(bits: pa.Buffer, start: int, stop: int) -> np.ndarray:
    return np.unpackbits(np.frombuffer(bits, np.uint8), count=stop, bitorder="little")[start:].view(bool)
