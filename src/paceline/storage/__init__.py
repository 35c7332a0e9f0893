"""Reads and writes files by path or URL.

Locations are plain strings. Every failure becomes a `PacelineError` that names the location.
"""

import contextlib
import glob as local_glob
import hashlib
import io
import os
import re
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, cast

from paceline.errors import PacelineError
from paceline.storage import outputs, remote
from paceline.storage.locations import (  # noqa: F401 (callers find these here too)
    FileError,
    NotFound,
    is_database,
    is_remote,
    join,
    local_path,
    make_file_error,
    name_of,
    parent,
    redact,
    resolve,
)

PARTIAL_SUFFIX = ".partial"
_PARTIAL_NAME = re.compile(rf"\..+\.[0-9a-f]{{8}}\{PARTIAL_SUFFIX}")
_scratch_folders: set[str] = set()


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a temporary folder. It need not survive a power cut, so writes do not wait for the disk."""
    with tempfile.TemporaryDirectory(prefix="paceline-") as name:
        _scratch_folders.add(folder := os.path.join(os.path.realpath(name), ""))
        try:
            yield Path(folder)
        finally:
            _scratch_folders.discard(folder)


def cache_folder() -> Path:
    from platformdirs import user_cache_dir

    return Path(os.environ.get("PACELINE_CACHE") or user_cache_dir("paceline")).expanduser()


def exists(location: str) -> bool:
    if not is_remote(location):
        return os.path.exists(local_path(location))
    if is_database(location):
        return False
    if location.startswith(("http://", "https://")):
        return bool(remote.run("reach", location, lambda fs, path: fs.exists(path)))
    try:  # fsspec's own `exists` takes any error for a no, and a run would then start again from nothing
        remote.run("reach", location, lambda fs, path: fs.info(path))
    except NotFound:
        return False
    return True


def is_folder(location: str) -> bool:
    if not is_remote(location):
        return os.path.isdir(local_path(location))
    if location.startswith(("http://", "https://")) or is_database(location):
        return False  # a web server answers for any address, so fsspec would call each one a folder
    return bool(remote.run("reach", location, lambda fs, path: fs.isdir(path)))


def size(location: str) -> int:
    if is_remote(location):
        return int(remote.run("read", location, lambda fs, path: fs.size(path)) or 0)
    with _translate_errors("read", location):
        return local_path(location).stat().st_size


def list_names(folder: str) -> list[str]:
    """Return the sorted names directly inside a folder, or an empty list if it does not exist."""
    try:
        if is_remote(folder):
            paths = remote.run("list", folder, lambda fs, path: set(fs.ls(path, detail=False)) - {path + "/"})
            return sorted({name_of(path) for path in paths})
        with _translate_errors("list", folder):
            return sorted(os.listdir(local_path(folder)))
    except NotFound:
        return []


def list_files(folder: str) -> list[str]:
    """Return the sorted paths of all files under a folder, relative to it."""
    if is_remote(folder):
        paths = remote.run("list", folder, lambda fs, path: [file[len(path) :] for file in fs.find(path)])
        return sorted(path.lstrip("/") for path in paths)
    root = local_path(folder)
    walk = os.walk(root, followlinks=True)
    files = (Path(directory) / name for directory, _, names in walk for name in names)
    return sorted(file.relative_to(root).as_posix() for file in files)


def glob(pattern: str) -> list[str]:
    if not is_remote(pattern):
        return sorted(local_glob.glob(str(local_path(pattern)), recursive=True))
    return remote.run("list", pattern, lambda fs, path: sorted(map(fs.unstrip_protocol, fs.glob(path))))


def open_binary(location: str) -> BinaryIO:
    """Open a file for reading. The caller closes it."""
    outputs.require_unreserved(location)
    if is_remote(location):
        file = remote.run("read", location, lambda fs, path: fs.open(path, "rb"))
        return cast(BinaryIO, io.BufferedReader(remote.RemoteFile(file, location), 1 << 16))
    with _translate_errors("read", location):
        return local_path(location).open("rb")


def read(location: str) -> bytes:
    outputs.require_unreserved(location)
    if is_remote(location):
        return remote.run("read", location, lambda fs, path: fs.cat_file(path))
    with _translate_errors("read", location):
        return local_path(location).read_bytes()


def sha256(location: str) -> str:
    with open_binary(location) as file, _translate_errors("read", location):
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def write(location: str, content: bytes) -> None:
    """Replace a file atomically: a reader sees the old content or the new, never a part."""
    if is_remote(location):
        remote.run("write", location, lambda fs, path: fs.pipe_file(remote.make_parent(fs, path), content))
        return
    with open_atomic(location) as file:
        file.write(content)


def write_within(location: str, content: bytes, seconds: float) -> None:
    """Write a file in one attempt, with a timeout if remote, for content that is wrong if it is late."""
    if not is_remote(location):
        return write(location, content)

    def put(fs: Any, path: str) -> None:  # fsspec cancels an asynchronous backend's request on time
        fs.pipe_file(path, content, **({"timeout": seconds} if fs.async_impl else {}))

    return remote.run("write", location, put, retry=False)


def create(location: str, content: bytes) -> None:
    """Write a file unless one is there. On S3 and GCS, only one of two such writes at once takes effect."""

    def put(fs: Any, path: str) -> None:
        with contextlib.suppress(FileExistsError):
            fs.pipe_file(path, content, mode="create")

    if location.partition(":")[0] in remote.OBJECT_STORES:
        with contextlib.suppress(PacelineError):  # some stores that speak S3 lack conditional writes
            return remote.run("write", location, put, retry=False)
    if not exists(location):
        write(location, content)
    return None


@contextlib.contextmanager
def open_atomic(location: str) -> Iterator[BinaryIO]:
    """Yield a file to write, which appears at `location` only if the block ends without an error.

    It takes the mode of the file that it replaces, and a link to that file stays a link.
    """
    staged = is_remote(location)
    # fsspec's own files upload on close even after an exception, so remote content is staged locally.
    target = cache_folder() / "uploads" / "file" if staged else local_path(location)
    if os.path.exists(target) and not os.path.isfile(target):  # a pipe or a device cannot be replaced
        with _translate_errors("write", location), target.open("wb") as stream:
            yield stream
        return
    target = Path(os.path.realpath(target))
    is_durable = not staged and not str(target).startswith(tuple(_scratch_folders))
    partial = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        with _translate_errors("write", location):
            partial.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("w+b") as file:
                _copy_permissions(target, partial)
                yield file
                if is_durable:
                    file.flush()
                    os.fsync(file.fileno())
            if not staged:
                os.replace(partial, target)
            if is_durable:
                _sync_folder(target.parent)
        if staged:
            remote.run(
                "write", location, lambda fs, path: fs.put_file(str(partial), remote.make_parent(fs, path))
            )
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def append(location: str, content: bytes) -> None:
    """Add to a local file. Object stores cannot do this."""
    with _translate_errors("write", location), local_path(location).open("ab") as file:
        file.write(content)


def make_folder(location: str) -> None:
    with _translate_errors("write", location):
        local_path(location).mkdir(parents=True, exist_ok=True)


def remove_file(location: str) -> None:
    """Delete one file, if it is there. Nothing here deletes a folder with whatever is in it."""
    with contextlib.suppress(NotFound):
        if is_remote(location):
            remote.run("delete", location, lambda fs, path: fs.rm_file(path))
        else:
            with _translate_errors("delete", location):
                local_path(location).unlink()


def remove_files(folder: str, names: Iterable[str]) -> None:
    """Delete the named files under a folder and any half-written ones, and then the folders left empty."""
    requested = set(names)
    removed = [name for name in list_files(folder) if name in requested or is_partial(name_of(name))]
    for name in removed:
        remove_file(join(folder, name))
    parents = {
        ancestor.as_posix() for name in (*requested, *removed) for ancestor in PurePosixPath(name).parents
    }
    for name in sorted(parents - {"."}, reverse=True):
        remove_if_empty(join(folder, name))
    remove_if_empty(folder)


def remove_if_empty(folder: str) -> None:
    """Delete a folder that holds nothing. Any other is left as it is."""
    with contextlib.suppress(OSError, PacelineError):
        if is_remote(folder):
            remote.run("delete", folder, remote.remove_empty_folder, retry=False)
        else:
            local_path(folder).rmdir()


def is_partial(name: str) -> bool:
    """Return whether this names a temporary file that `open_atomic` left behind when it was killed."""
    return bool(_PARTIAL_NAME.fullmatch(name))


def _copy_permissions(old: Path, new: Path) -> None:
    """Give the new file the old one's mode and owner, where possible."""
    with contextlib.suppress(OSError):  # there is no old file, or the file system has no modes
        status = old.stat()
        new.chmod(stat.S_IMODE(status.st_mode))
        shutil.chown(new, status.st_uid, status.st_gid)


def _sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut, on the file systems that allow it."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def _translate_errors(verb: str, location: str) -> Iterator[None]:
    """Convert an `OSError` in the block to a `PacelineError` that names the location."""
    try:
        yield
    except OSError as error:
        raise make_file_error(verb, location, error) from error
