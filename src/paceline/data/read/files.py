"""Finds the files that a source names, and reads their bytes with any compression removed."""

import contextlib
import hashlib
import io
import itertools
import os
import re
import shutil
import sys
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from typing import IO, Any

import pyarrow as pa

from paceline import storage
from paceline.data.read.limits import check_expansion
from paceline.errors import PacelineError, find_closest
from paceline.storage import FileError

IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jfif", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm",
)  # fmt: skip
_COMPRESSIONS: dict[str, tuple[bytes, Callable[[IO[bytes]], Any]]] = {
    "gzip": (rb"\x1f\x8b\x08", lambda file: import_module("gzip").open(file)),
    "bzip2": (rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", lambda file: import_module("bz2").open(file)),
    "xz": (rb"\xfd7zXZ\x00", lambda file: import_module("lzma").open(file)),
    "zstd": (rb"\x28\xb5\x2f\xfd", lambda file: pa.CompressedInputStream(file, "zstd")),
}
_COMPRESSION_SUFFIX = re.compile(r"\.(gz|gzip|bz2|xz|zst)$")
_IGNORED_PATH = re.compile(
    r"(^|/)(\.[^/]+|__MACOSX|__pycache__|_[A-Z]+|_(common_)?metadata|~\$[^/]*)(/|$)"
    r"|(^|/)(?i:thumbs\.db|desktop\.ini|(readme|licen[cs]e|copying|citation)(\.\w+)?|dataset_(infos?|dict)\.json)$"
    r"|\.(crc|md5|sha256|partial)$"
)


class EmptyFile(PacelineError):
    """A file holds nothing, which is an error unless it is one shard among others."""


@dataclass(frozen=True)
class File:
    """Represents a file, or a member of a zip file."""

    location: str
    name: str  # for messages
    path: str = ""  # below the folder or zip file that it was found in
    archive: zipfile.ZipFile | None = None
    spool: Any = field(default=None, repr=False)  # a temporary copy, which lasts as long as this does

    @property
    def suffix(self) -> str:
        """Return the lower-case extension, ignoring a compression suffix such as ".gz"."""
        return os.path.splitext(_COMPRESSION_SUFFIX.sub("", storage.name_of(self.name).lower()))[1]

    def size(self) -> int:
        return self.archive.getinfo(self.location).file_size if self.archive else storage.size(self.location)

    def compression(self) -> str | None:
        with self._open_raw() as stored:
            return _detect_compression(stored.read(10))

    def head(self, size: int) -> bytes:
        """Return the first `size` bytes of the decompressed content."""
        with self.open() as stream:
            return stream.read(size)

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Yield a stream of the decompressed content, which can only be read from start to end."""
        with self._open_raw() as stored:
            compression = _detect_compression(stored.read(10))
            stored.seek(0)
            if compression is None:
                yield _GuardedStream(stored, self.name, "zip" if self.archive else None)  # type: ignore[misc]
            else:
                stream = _COMPRESSIONS[compression][1](stored)
                yield _GuardedStream(stream, self.name, compression, self.size())  # type: ignore[misc]

    @contextlib.contextmanager
    def open_seekable(self, kind: str) -> Iterator[IO[bytes]]:
        """Yield a seekable stream of the content, through a temporary copy if it is compressed.

        An error in the block is reported as damage to a file of this `kind`, such as "Parquet".
        """
        with contextlib.ExitStack() as stack:
            if self.archive or self.compression():
                stream: IO[bytes] = stack.enter_context(tempfile.TemporaryFile())
                with self.open() as content:
                    shutil.copyfileobj(content, stream, 1 << 20)
                stream.seek(0)
            else:
                stream = stack.enter_context(self._open_raw())
            with translate_errors(self.name, kind):
                yield stream

    @cached_property
    def digest(self) -> bytes:
        """Return the SHA-256 of the file's bytes as stored."""
        with self._open_raw() as stored, _translate_read_errors(self.name, "zip" if self.archive else None):
            return hashlib.file_digest(stored, "sha256").digest()  # type: ignore[call-overload]

    @contextlib.contextmanager
    def _open_raw(self) -> Iterator[IO[bytes]]:
        """Yield a stream of the file or zip member as it is stored, without undoing gzip or the like."""
        if self.archive is None:
            with storage.open_binary(self.location) as file:
                yield file
            return
        with translate_errors(self.name, "zip"):
            member = self.archive.open(self.location)
            member.read(10)  # a member that is damaged from the start fails here, with a message
            member.seek(0)
        with member:
            yield member


def source_name(source: str) -> str:
    """Return a source's name for messages, with any credentials hidden."""
    return "standard input" if source == "-" else storage.redact(source)


def find_files(source: str) -> tuple[list[File], str]:
    """Return the files of a path, pattern, folder, URL or "-", and the base folder for paths inside them."""
    name = source_name(source)
    if source == "-":
        return _expand_zip(_spool_to_file(sys.stdin.buffer, name)), os.getcwd()
    folder = storage.parent(storage.resolve(source))
    # A pipe can be read once, and a web server may not let us seek.
    if source.startswith(("http://", "https://")) or _is_pipe(source):
        with storage.open_binary(source) as stream:
            return _expand_zip(_spool_to_file(_GuardedStream(stream, name, None), name)), folder
    if storage.is_folder(source):
        paths = [path for path in storage.list_files(source) if not is_stray(path)]
        if not paths:
            raise PacelineError(f"{name}: this folder is empty. Name a folder that holds the data.")
        files = [File(storage.join(source, path), storage.join(name, path), path) for path in paths]
        return files, storage.resolve(source)
    if storage.exists(source):
        return _expand_zip(File(source, name)), folder
    if not re.search(r"[*?\[]", source):
        raise storage.NotFound(f"{name}: there is no such file or folder. {_suggest_similar_file(source)}")
    locations = [location for location in storage.glob(source) if not is_stray(storage.name_of(location))]
    matched_files = (
        File(location, storage.redact(location)) for location in locations if not storage.is_folder(location)
    )
    files = [member for file in matched_files for member in _expand_zip(file)]
    if not files:
        raise storage.NotFound(f"{name}: no file matches this pattern. Check the path.")
    return files, storage.parent(storage.resolve(locations[0]))


def fingerprint(files: Sequence[File], *, with_paths: bool = False) -> str:
    """Return a hash of the files' content, and of their relative paths too if `with_paths`."""
    digest = hashlib.sha256()
    for file in files:
        digest.update(os.fsencode(file.path) + b"\0" + file.digest if with_paths else file.digest)
    return digest.hexdigest()


@contextlib.contextmanager
def translate_errors(name: str, kind: str) -> Iterator[None]:
    """Turn whatever a format's library raises on a broken file into a `FileError`."""
    try:
        yield
    except PacelineError:
        raise
    except MemoryError:
        raise FileError(name, "it takes more memory than there is. Save it in smaller parts.") from None
    except Exception as error:
        cause = storage.redact(str(error).strip().partition("\n")[0][:200].rstrip("."))
        if "password" in cause.lower():
            raise FileError(name, "it is protected by a password. Save a copy without one.") from None
        damage = f"this {kind} file is truncated or damaged ({cause or type(error).__name__})"
        raise FileError(name, f"{damage}. Copy or export it again.") from None


def open_zip(stream: IO[bytes], name: str) -> zipfile.ZipFile:
    """Open a zip file, checking that it does not expand beyond the limit."""
    compressed_size = stream.seek(0, io.SEEK_END)
    with translate_errors(name, "zip"):
        archive = zipfile.ZipFile(stream)
    check_expansion(name, sum(member.file_size for member in archive.infolist()), compressed_size)
    return archive


def detect_zip_format(names: Sequence[str]) -> str | None:
    """Return "xlsx" or "npz" if a zip file is one document, or None if it is a folder of files."""
    if {"xl/workbook.xml", "xl/workbook.bin"} & set(names) or {"mimetype", "content.xml"} <= set(names):
        return "xlsx"
    return "npz" if names and all(name.endswith(".npy") for name in names) else None


@dataclass
class _GuardedStream:
    """Wraps a stream, so that its failures become `FileError`s and it cannot expand without limit."""

    stream: IO[bytes]
    name: str
    kind: str | None
    compressed_size: int | None = None
    bytes_read: int = 0

    def read(self, size: int) -> bytes:
        with _translate_read_errors(self.name, self.kind):
            block = self.stream.read(size)
        self.bytes_read += len(block)
        if self.compressed_size is not None:
            check_expansion(self.name, self.bytes_read, self.compressed_size)
        return block


@contextlib.contextmanager
def _translate_read_errors(name: str, compression: str | None) -> Iterator[None]:
    """Convert a failed read to a `FileError`, which blames the file if it is compressed."""
    try:
        with translate_errors(name, compression) if compression else contextlib.nullcontext():
            yield
    except PacelineError:
        raise
    except Exception as error:  # each remote backend raises its own kinds
        cause = f"reading it failed ({error}). Check the disk or the connection, and repeat."
        raise FileError(name, storage.redact(cause)) from None


def _detect_compression(start: bytes) -> str | None:
    return next((kind for kind, (magic, _) in _COMPRESSIONS.items() if re.match(magic, start)), None)


def _is_pipe(source: str) -> bool:
    path = storage.local_path(source)
    return not storage.is_remote(source) and os.path.exists(path) and not (path.is_file() or path.is_dir())


def _spool_to_file(stream: Any, name: str) -> File:
    """Copy a stream to a temporary file, so that it can be read more than once."""
    spool = tempfile.NamedTemporaryFile(prefix="paceline-")  # noqa: SIM115 (the File keeps it)
    shutil.copyfileobj(stream, spool, 1 << 20)
    spool.flush()
    storage.outputs.require_no_copy(spool.name, name)
    return File(spool.name, name, spool=spool)


def _expand_zip(file: File) -> list[File]:
    """Return the members of a zip file, or else the file itself."""
    with contextlib.ExitStack() as stack:
        stream = stack.enter_context(storage.open_binary(file.location))
        if stream.read(4) not in (b"PK\x03\x04", b"PK\x05\x06"):
            return [file]
        archive = open_zip(stream, file.name)
        if detect_zip_format(archive.namelist()):
            return [file]
        names = sorted(name for name in archive.namelist() if not name.endswith("/") and not is_stray(name))
        if not names:
            raise PacelineError(f"{file.name}: this zip file is empty. Pack the data again.")
        weakref.finalize(archive, stack.pop_all().close)
    shared = shared_folder(names)
    return [
        replace(file, location=n, name=f"{file.name}/{n}", path=n[len(shared) :].lstrip("/"), archive=archive)
        for n in names
    ]


def _suggest_similar_file(source: str) -> str:
    """Return a hint for a missing file, which offers a similar name from its folder if there is one."""
    with contextlib.suppress(PacelineError):
        neighbours = storage.list_names(storage.parent(source) or ".")[:2_000]
        if match := find_closest(storage.name_of(source), neighbours):
            return f'Did you mean "{match}"?'
    return "Check the path."


def is_stray(path: str) -> bool:
    """Return whether a file is one that systems and people leave beside data, such as a README."""
    return bool(_IGNORED_PATH.search(path))


def shared_folder(paths: Sequence[str]) -> str:
    """Return the deepest folder that holds all these relative paths."""
    levels = zip(*(path.split("/")[:-1] for path in paths), strict=False)
    return "/".join(level[0] for level in itertools.takewhile(lambda level: len(set(level)) == 1, levels))
