"""Stores named NumPy arrays in memory, on disk or at a URL."""

import contextlib
import io
import re
from collections.abc import Iterator
from os import PathLike, fspath
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from paceline import storage
from paceline.errors import PacelineError, suggest

UNSLICED = "_unsliced"
"""This key of a batch holds the arrays that belong to no row. Each slice of the batch gets them whole."""

_NAME_PART = re.compile(r"[^\x00-\x1f/\\:*?\"<>|\[\]]{1,200}")


class ArrayStore:
    """A store of named NumPy arrays.

    Args:
        location: A folder or URL for the `.npy` files. Without it, the store keeps copies in memory.

    Example:
        >>> store = paceline.ArrayStore("arrays")
        >>> store.save("train/x", np.ones((4, 2)))
        >>> store.list(), store.load("train/x")
    """

    def __init__(self, location: str | PathLike[str] | None = None) -> None:
        self._location = None if location is None else storage.resolve(fspath(location))
        self._memory: dict[str, np.ndarray] = {}

    def save(self, name: str, array: Any) -> None:
        """Store `array` under `name`, replacing any other. A name may have parts, as in "a/b"."""
        file = self._locate(name)
        array = np.asarray(array)
        if array.dtype.hasobject:
            raise PacelineError(
                f'Array "{name}" holds Python objects, which need pickle. Give it a plain dtype.'
            )
        if file is None:
            self._memory[name] = array.copy()
        else:
            with storage.open_atomic(file) as stream:
                npy.write_array(stream, array, allow_pickle=False)

    def load(self, name: str) -> np.ndarray:
        """Return the array called `name`. From disk it is a read-only memory map, and otherwise a copy."""
        file = self._locate(name)
        if not (name in self._memory if file is None else storage.exists(file)):
            hint = suggest(name, names) if (names := self.list()) else "It is empty."
            raise PacelineError(f'The array store holds no "{name}". {hint}')
        if file is None:
            return self._memory[name].copy()
        try:
            if storage.is_remote(file):
                return np.load(io.BytesIO(storage.read(file)), allow_pickle=False)
            return np.load(storage.local_path(file), mmap_mode="r", allow_pickle=False)
        except (ValueError, EOFError, OSError) as error:
            raise PacelineError(
                f"{storage.redact(file)}: this array is damaged ({error}). Save it again."
            ) from None

    def list(self) -> list[str]:
        """Return the sorted names of the stored arrays."""
        if self._location is None:
            return sorted(self._memory)
        files = storage.list_files(self._location)
        return sorted(file.removesuffix(".npy") for file in files if file.endswith(".npy"))

    def _locate(self, name: str) -> str | None:
        """Validate an array's name and return its file's location, or None if the store is in memory."""
        parts = name.split("/") if isinstance(name, str) else [""]
        if not all(_NAME_PART.fullmatch(part) and not part.startswith(".") for part in parts):
            raise PacelineError(
                f"{name!r} cannot name an array. Use letters, digits and the like, with / between parts, "
                "and start no part with a dot."
            )
        return None if self._location is None else storage.join(self._location, f"{name}.npy")


class GrowingArray:
    """Appends rows to a `.npy` file, so that the array never has to fit in memory."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._template: np.ndarray | None = None
        self.rows = 0

    def append(self, rows: np.ndarray) -> None:
        """Write rows to the end of the file. The first call fixes the dtype and the row shape."""
        if self._template is None:
            self._template = rows[:0].copy()
            self.write_header()
        assert rows.dtype == self._template.dtype and rows.shape[1:] == self._template.shape[1:]
        self._file.write(np.ascontiguousarray(rows).reshape(-1).view(np.uint8).data)
        self.rows += len(rows)

    def write_header(self) -> None:
        """Write the `.npy` header, with the current row count, at the start of the file."""
        template = np.empty(0) if self._template is None else self._template
        header = npy.header_data_from_array_1_0(template) | {"shape": (self.rows, *template.shape[1:])}
        self._file.seek(0)
        npy.write_array_header_1_0(self._file, header)  # NumPy leaves room for the first axis to grow


@contextlib.contextmanager
def open_growing_array(folder: str, name: str) -> Iterator[GrowingArray]:
    """Yield an appendable array, which enters the store in `folder` if the block ends without an error."""
    with storage.open_atomic(storage.join(folder, f"{name}.npy")) as stream:
        array = GrowingArray(stream)
        yield array
        array.write_header()
