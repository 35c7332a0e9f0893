"""Cache encoded data on disk, keyed by the content and the settings that produced it."""

import contextlib
import itertools
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from paceline import storage
from paceline.arrays import ArrayStore, GrowingArray, open_growing_array
from paceline.data.ragged import Ragged
from paceline.errors import PacelineError
from paceline.storage.checksummed_json import decode_checksummed, encode_checksummed, hash_json

VERSION = 5
"""Increase this whenever the same key would give different arrays."""
_INDEX = "index.json"
_ALWAYS_SUMMED_BYTES = 16 << 20
"""Reading a larger file would slow each start, so its checksum is taken only if it has been touched."""
_FOLDER_OVERRIDE: ContextVar[Path | None] = ContextVar("cache", default=None)

Arrays = dict[str, np.ndarray | Ragged]


@contextlib.contextmanager
def use_cache_folder(folder: Path) -> Iterator[None]:
    """Cache in `folder` within the block, for one-off data that would only fill the user's cache."""
    token = _FOLDER_OVERRIDE.set(folder)
    try:
        yield
    finally:
        _FOLDER_OVERRIDE.reset(token)


def make_cache_key(*parts: Any) -> str:
    """Return the cache key of some JSON-serialisable values."""
    return hash_json([VERSION, *parts])[:32]


def load_or_compute(key: str, make: Callable[[], Iterable[Mapping[str, np.ndarray | Ragged]]]) -> Arrays:
    """Return the arrays that `make` yields chunk by chunk, concatenated and memory-mapped.

    `make` is called only if the cache entry is absent or corrupt.
    """
    folder = (_FOLDER_OVERRIDE.get() or storage.cache_folder()) / "encoded" / key
    if (arrays := _load(str(folder))) is not None:
        return arrays
    from filelock import FileLock, SoftFileLock

    lock = folder.with_suffix(".lock")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock.touch()
    except OSError as error:
        raise PacelineError(
            f"{folder.parent}: cannot write the cache: {error.strerror}. "
            "Set PACELINE_CACHE to another folder."
        ) from None
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # Without locks, processes only repeat each other's work.
            if FileLock is not SoftFileLock:  # A soft lock is a file's presence, and this file stays.
                stack.enter_context(FileLock(lock, fallback_to_soft=False))
        if (arrays := _load(str(folder))) is None:
            shutil.rmtree(folder, ignore_errors=True)
            _save(str(folder), make())
            arrays = _load(str(folder))
    assert arrays is not None
    return arrays


def _save(folder: str, chunks: Iterable[Mapping[str, np.ndarray | Ragged]]) -> None:
    """Append each chunk's arrays to numbered .npy files, and then write an index with their checksums."""
    files: dict[str, list[GrowingArray]] = {}
    with contextlib.ExitStack() as stack:
        new_files = (stack.enter_context(open_growing_array(folder, str(i))) for i in itertools.count())
        for chunk in chunks:
            for name, array in chunk.items():
                parts = [array.values, array.offsets] if isinstance(array, Ragged) else [array]
                if name not in files:
                    files[name] = [next(new_files) for _ in parts]
                elif isinstance(array, Ragged):  # Its rows start where the last chunk's ended.
                    parts[1] = array.offsets[1:] + files[name][0].rows
                for file, part in zip(files[name], parts, strict=True):
                    file.append(part)
    count = sum(map(len, files.values()))
    index = {
        "key": Path(folder).name,
        "parts": [(name, len(array_files)) for name, array_files in files.items()],
        "files": [(_stat_file(path), _checksum(path)) for path in _list_array_paths(folder, count)],
    }
    storage.write(storage.join(folder, _INDEX), encode_checksummed(index))


def _load(folder: str) -> Arrays | None:
    """Return the arrays in a cache entry, or None if anything is absent or corrupt."""
    store, arrays, file_number = ArrayStore(folder), {}, 0
    try:
        index, is_intact = decode_checksummed(storage.read(storage.join(folder, _INDEX)))
        if not is_intact or index["key"] != Path(folder).name:
            return None
        paths = _list_array_paths(folder, len(index["files"]))
        for path, (saved_stat, checksum) in zip(paths, index["files"], strict=True):
            is_trusted = saved_stat[0] > _ALWAYS_SUMMED_BYTES and saved_stat == _stat_file(path)
            if not is_trusted and _checksum(path) != checksum:
                return None
        for name, count in index["parts"]:
            # A plain view indexes several times faster than a `memmap`. A temporary folder's arrays are
            # copied, since Windows cannot remove a file that is mapped.
            to_ndarray = np.array if _FOLDER_OVERRIDE.get() else np.asarray
            parts = [to_ndarray(store.load(str(file_number + i))) for i in range(count)]
            arrays[name] = Ragged(*parts) if count == 2 else parts[0]
            file_number += count
    except (PacelineError, OSError, ValueError, TypeError):
        return None
    return arrays


def _list_array_paths(folder: str, count: int) -> list[Path]:
    return [Path(folder, f"{number}.npy") for number in range(count)]


def _stat_file(path: Path) -> list[int]:
    """Return a file's size, timestamps and inode. No program can write to it and keep all of these."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum
