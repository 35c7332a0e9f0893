"""Encoded data on disk, found again by the content and the settings that made it."""

import contextlib
import hashlib
import json
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from paceline import storage
from paceline.arrays import ArrayStore, GrowingArray, growing
from paceline.data.ragged import Ragged
from paceline.errors import PacelineError

VERSION = 4
"""Raise it when the same key would give other arrays."""
_INDEX = "index.json"
_ALWAYS_SUMMED_BYTES = 16 << 20
"""Reading a larger file would slow each start, so its checksum is taken only if it has been touched."""
_ELSEWHERE: ContextVar[Path | None] = ContextVar("cache", default=None)

Arrays = dict[str, np.ndarray | Ragged]


@contextlib.contextmanager
def kept_in(folder: Path) -> Iterator[None]:
    """For data that will not come again, and would only fill the user's cache."""
    before = _ELSEWHERE.set(folder)
    try:
        yield
    finally:
        _ELSEWHERE.reset(before)


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps([VERSION, *parts], sort_keys=True).encode()).hexdigest()[:32]


def cached(key: str, make: Callable[[], Iterable[Mapping[str, np.ndarray | Ragged]]]) -> Arrays:
    """The arrays that `make` yields piece by piece, joined and memory-mapped.

    It runs only if they are absent or damaged.
    """
    folder = (_ELSEWHERE.get() or storage.cache_folder()) / "encoded" / key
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
        with contextlib.suppress(OSError):  # without locks, processes only repeat each other's work
            if FileLock is not SoftFileLock:  # a soft lock is a file's presence, and this file stays
                stack.enter_context(FileLock(lock, fallback_to_soft=False))
        if (arrays := _load(str(folder))) is None:
            shutil.rmtree(folder, ignore_errors=True)
            _save(str(folder), make())
            arrays = _load(str(folder))
    assert arrays is not None
    return arrays


def _save(folder: str, pieces: Iterable[Mapping[str, np.ndarray | Ragged]]) -> None:
    files: dict[str, list[GrowingArray]] = {}
    with contextlib.ExitStack() as stack:

        def new_file() -> GrowingArray:
            return stack.enter_context(growing(folder, str(sum(map(len, files.values())))))

        for piece in pieces:
            for name, array in piece.items():
                if name not in files:
                    files[name] = [new_file()]
                    if isinstance(array, Ragged):
                        files[name].append(new_file())
                        files[name][1].append(np.zeros(1, np.int64))
                if isinstance(array, Ragged):
                    values, offsets = files[name]
                    offsets.append(array.offsets[1:] + values.rows)
                    values.append(array.values)
                else:
                    files[name][0].append(array)
    count = sum(map(len, files.values()))
    index = {
        "parts": {name: len(own) for name, own in files.items()},
        "files": [(_stamp(path), _checksum(path)) for path in _paths(folder, count)],
    }
    storage.write(storage.join(folder, _INDEX), json.dumps([index, _seal(index, folder)]).encode())


def _load(folder: str) -> Arrays | None:
    """None if anything is absent or damaged."""
    store, arrays, number = ArrayStore(folder), {}, 0
    try:
        index, seal = json.loads(storage.read(storage.join(folder, _INDEX)))
        if seal != _seal(index, folder):
            return None
        for path, (stamp, checksum) in zip(_paths(folder, len(index["files"])), index["files"], strict=True):
            is_trusted = stamp[0] > _ALWAYS_SUMMED_BYTES and stamp == _stamp(path)
            if not is_trusted and _checksum(path) != checksum:
                return None
        for name, count in index["parts"].items():
            # A plain view indexes several times faster than a `memmap`. A temporary folder's arrays are
            # copied, since Windows cannot remove a file that is mapped.
            plain = np.array if _ELSEWHERE.get() else np.asarray
            parts = [plain(store.load(str(number + i))) for i in range(count)]
            arrays[name] = Ragged(*parts) if count == 2 else parts[0]
            number += count
    except (PacelineError, OSError, ValueError, TypeError):
        return None
    return arrays


def _seal(index: Any, folder: str) -> str:
    """The order of the parts counts, since it says which file is whose."""
    return key_of(json.dumps(index), Path(folder).name)


def _paths(folder: str, count: int) -> list[Path]:
    return [Path(folder, f"{number}.npy") for number in range(count)]


def _stamp(path: Path) -> list[int]:
    """No program can write to a file and keep all of these."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum
