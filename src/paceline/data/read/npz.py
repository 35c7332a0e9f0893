"""Reads NumPy's .npz files, with a column for each array, a few rows at a time."""

import contextlib
import math
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from paceline import notices
from paceline.data.cells import arrow
from paceline.data.read.files import EmptyFile, File, open_zip
from paceline.data.read.limits import CHUNK_BYTES, CHUNK_ROWS, MAX_ROW_BYTES, row_too_long
from paceline.data.read.table import Chunk, Part, ReadRequest, locate_by_number
from paceline.errors import PacelineError, quote_all


class _StoredArray:
    """Reads one array from a stream: its header at once, and its rows on demand."""

    def __init__(self, stream: IO[bytes]) -> None:
        version = npy.read_magic(stream)
        read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        self.shape, self.fortran_order, self.dtype = read_header(stream)
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self.stream = stream

    def iter_chunks(self, step: int) -> Iterator[np.ndarray]:
        """Yield the array `step` rows at a time."""
        starts = range(0, self.shape[0], step)
        if self.fortran_order and len(self.shape) > 1:
            # The values of one row lie all over the array, so it is unpacked to a file and mapped.
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(self.stream, copy, 1 << 20)
                copy.flush()
                for start in starts:
                    mapped = np.memmap(copy, self.dtype, "r", shape=self.shape, order="F")
                    yield mapped[start : start + step].copy()
            return
        for start in starts:
            count = min(step, self.shape[0] - start)
            content = self.stream.read(count * self.row_bytes)
            yield np.frombuffer(content, self.dtype).reshape(count, *self.shape[1:])


def open_npz(file: File, request: ReadRequest) -> Part:
    with _open_arrays(file) as members:
        lengths = {name: array.shape[0] for name, array in members.items() if array.shape and array.row_bytes}
        if not lengths:
            raise EmptyFile(f"{file.name}: it holds no array with rows. Save the data again.")
        rows = lengths[max(lengths, key=lambda name: lengths[name] * members[name].row_bytes)]
        columns = [name for name, length in lengths.items() if length == rows]
        several_tables = sum(n > 1 for n in Counter(lengths.values()).values()) > 1
        if several_tables or len(columns) == 1 < len(lengths):
            sizes = ", ".join(f'"{name}" has {length:,}' for name, length in list(lengths.items())[:8])
            raise PacelineError(
                f"{file.name}: its arrays have different numbers of rows: {sizes}. "
                "Save one file for each split, with a row in every array for each example."
            )
        if others := [name for name in members if name not in columns]:
            notices.warn(
                f"{file.name}: left out {quote_all(others)}, "
                f"for not having {rows:,} rows as the other arrays do."
            )
        for name in columns:
            if members[name].dtype.kind not in "biufUSM":
                raise PacelineError(
                    f'{file.name}: array "{name}" has the type {members[name].dtype}, which is not read'
                    f"{' because a pickle could run code' if members[name].dtype.hasobject else ''}. "
                    "Save it as plain numbers, or as text with astype(str)."
                )
        row_bytes = sum(members[name].row_bytes for name in columns)
    if row_bytes > MAX_ROW_BYTES:
        raise row_too_long(file.name)
    step = max(1, min(CHUNK_ROWS, CHUNK_BYTES // row_bytes))

    def read() -> Iterator[Chunk]:
        with _open_arrays(file) as members:
            streams = [members[name].iter_chunks(step) for name in columns]
            for index, chunks in enumerate(zip(*streams, strict=True)):
                table = pa.Table.from_arrays([_to_arrow(chunk) for chunk in chunks], columns)
                yield Chunk(table, locate_by_number(file.name, "row", index * step))

    return Part(file.name, columns, "NumPy arrays", read)


@contextlib.contextmanager
def _open_arrays(file: File) -> Iterator[dict[str, _StoredArray]]:
    """Open the arrays of an .npz file, or the one array of an .npy file, and yield them by name."""
    with file.open_seekable("NumPy") as stream, contextlib.ExitStack() as stack:
        if stream.read(6) == npy.MAGIC_PREFIX:
            stream.seek(0)
            streams = {"array": stream}
        else:
            archive = open_zip(stream, file.name)
            streams = {
                n.removesuffix(".npy"): stack.enter_context(archive.open(n)) for n in archive.namelist()
            }
        yield {name: _StoredArray(member) for name, member in streams.items()}


def _to_arrow(values: np.ndarray) -> pa.Array:
    """Convert an array to a column. A row of several values becomes a tensor, or a list if not numeric."""
    flat = values.reshape(-1)
    if values.dtype.kind == "S":
        items = arrow.binaries(flat.tolist())
        with contextlib.suppress(pa.ArrowInvalid):
            items = items.cast(pa.string())
    elif values.dtype.kind in "UM":
        items = arrow.strings(flat.astype(str).tolist())
    else:
        widened = {"f2": np.float32, "f16": np.float64, "b1": np.uint8 if values.ndim > 1 else np.bool_}
        items = arrow.from_numpy(flat.astype(widened.get(values.dtype.str[1:], values.dtype), copy=False))
    size = math.prod(values.shape[1:])
    if size == 1:  # labels are often saved with the shape (n, 1)
        return items
    if not arrow.is_number(items.type):
        return arrow.lists([size] * len(values), items)
    tensor_type = pa.fixed_shape_tensor(items.type, values.shape[1:])
    return pa.ExtensionArray.from_storage(tensor_type, pa.FixedSizeListArray.from_arrays(items, size))
