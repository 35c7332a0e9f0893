"""Files by path or URL. This is the only module that knows fsspec.

Locations are plain strings. Every failure becomes a `PacelineError` that names the location.
"""

import contextlib
import errno
import glob as local_glob
import hashlib
import io
import os
import posixpath
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

from paceline.errors import PacelineError

T = TypeVar("T")

PARTIAL_SUFFIX = ".partial"
RETRY_WAITS = (0.2, 1.0, 4.0, 15.0)
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(://|::)")
# A secret key may hold slashes, but a colon that is followed by digits and a slash is a port's.
_USER = re.compile(r"://(?:[^/\s@:]+:(?!\d*/)[^\s@]*@|(?=[^/\s]*@))(?:[^/\s]*@)?")
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError)


class NotFound(PacelineError):
    """Nothing exists at a location."""


def is_remote(location: str) -> bool:
    return bool(_SCHEME.match(location)) and not location.startswith("file://")


def local_path(location: str) -> Path:
    return Path(os.path.expanduser(location.removeprefix("file://")))


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names]) if folder else "/".join(names)


def parent(location: str) -> str:
    return location.rstrip("/").rpartition("/")[0] if is_remote(location) else os.path.dirname(location)


def name_of(location: str) -> str:
    path = location.partition("?")[0] if location.startswith(("http://", "https://")) else location
    return path.replace(os.sep, "/").rstrip("/").rpartition("/")[2]


def resolve(location: str, start: str = "") -> str:
    """An absolute location. A relative one begins at the folder `start`, or else at the working folder."""
    if is_remote(location):
        return location
    path = local_path(location)
    if is_remote(start) and not path.is_absolute():
        scheme, _, folder = start.rpartition("://")  # an object store takes ".." for part of a name
        return f"{scheme}://{posixpath.normpath(join(folder, path.as_posix()))}"
    return os.path.abspath(local_path(start) / path)


def redact(text: str) -> str:
    """Text without the passwords and signed query strings of any URLs in it."""
    text = _USER.sub("://", text)
    return re.sub(r"(https?://[^\s?\"']+)\?[^\s\"']*", r"\1", text)


def cache_folder() -> Path:
    if stated := os.environ.get("PACELINE_CACHE"):
        return Path(stated).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "paceline"


def exists(location: str) -> bool:
    if not is_remote(location):
        return os.path.exists(local_path(location))
    if location.startswith(("http://", "https://")):
        return bool(_remotely("reach", location, lambda fs, path: fs.exists(path)))
    try:  # fsspec's own `exists` takes any error for a no, and a run would then start again from nothing
        _remotely("reach", location, lambda fs, path: fs.info(path))
    except NotFound:
        return False
    return True


def is_same(one: str, other: str) -> bool:
    if is_remote(one) or is_remote(other):
        return one == other
    return os.path.realpath(local_path(one)) == os.path.realpath(local_path(other))


def is_folder(location: str) -> bool:
    if not is_remote(location):
        return os.path.isdir(local_path(location))
    if location.startswith(("http://", "https://")):
        return False  # a web server answers for any address, so fsspec would call each one a folder
    return bool(_remotely("reach", location, lambda fs, path: fs.isdir(path)))


def size(location: str) -> int:
    if is_remote(location):
        return int(_remotely("read", location, lambda fs, path: fs.size(path)) or 0)
    with _explained("read", location):
        return local_path(location).stat().st_size


def list_names(folder: str) -> list[str]:
    """The sorted names directly inside a folder; none if it does not exist."""
    try:
        if is_remote(folder):
            paths = _remotely("list", folder, lambda fs, path: set(fs.ls(path, detail=False)) - {path + "/"})
            return sorted({name_of(path) for path in paths})
        with _explained("list", folder):
            return sorted(os.listdir(local_path(folder)))
    except NotFound:
        return []


def list_files(folder: str) -> list[str]:
    """The sorted paths of all files under a folder, relative to it."""
    if is_remote(folder):
        return _remotely(
            "list", folder, lambda fs, path: sorted(p[len(path) :].lstrip("/") for p in fs.find(path))
        )
    root = local_path(folder)
    walk = os.walk(root, followlinks=True)
    return sorted((Path(at) / name).relative_to(root).as_posix() for at, _, names in walk for name in names)


def glob(pattern: str) -> list[str]:
    if not is_remote(pattern):
        return sorted(local_glob.glob(str(local_path(pattern)), recursive=True))
    return _remotely("list", pattern, lambda fs, path: sorted(map(fs.unstrip_protocol, fs.glob(path))))


def open_binary(location: str) -> BinaryIO:
    """A file to read. The caller closes it."""
    if is_remote(location):
        file = _remotely("read", location, lambda fs, path: fs.open(path, "rb"))
        return cast(BinaryIO, io.BufferedReader(_RemoteFile(file, location), 1 << 16))
    with _explained("read", location):
        return local_path(location).open("rb")


def read(location: str) -> bytes:
    if is_remote(location):
        return _remotely("read", location, lambda fs, path: fs.cat_file(path))
    with _explained("read", location):
        return local_path(location).read_bytes()


def sha256(location: str) -> str:
    digest = hashlib.sha256()
    with open_binary(location) as file, _explained("read", location):
        while block := file.read(1 << 22):
            digest.update(block)
    return digest.hexdigest()


def write(location: str, content: bytes) -> None:
    """Replace a file whole: a reader sees the old content or the new, never a part."""
    if is_remote(location):

        def put(fs: Any, path: str) -> None:
            _make_parent(fs, path)
            fs.pipe_file(path, content)

        _remotely("write", location, put)
        return
    with writing(location) as file:
        file.write(content)


def create(location: str, content: bytes) -> None:
    """Write a file unless one is there. On S3 and GCS, only one of two such writes at once takes effect."""

    def put(fs: Any, path: str) -> None:
        with contextlib.suppress(FileExistsError):
            fs.pipe_file(path, content, mode="create")

    if location.partition(":")[0] in _EXTRAS:
        with contextlib.suppress(PacelineError):  # some stores that speak S3 lack conditional writes
            return _remotely("write", location, put, retry=False)
    if not exists(location):
        write(location, content)
    return None


@contextlib.contextmanager
def writing(location: str, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that appears at `location` only if the block ends without an error."""
    remote = is_remote(location)
    # fsspec's own files upload on close even after an exception, so remote content is staged locally.
    target = cache_folder() / "uploads" / "file" if remote else local_path(location)
    partial = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        with _explained("write", location):
            partial.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("w+b") as file:
                yield file
                if durable and not remote:
                    file.flush()
                    os.fsync(file.fileno())
            if not remote:
                os.replace(partial, target)
                if durable:
                    _sync_folder(target.parent)
        if remote:
            _remotely("write", location, lambda fs, path: fs.put_file(str(partial), _make_parent(fs, path)))
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def append(location: str, content: bytes) -> None:
    """Add to a local file. Object stores cannot do this."""
    with _explained("write", location), local_path(location).open("ab") as file:
        file.write(content)


def make_folder(location: str) -> None:
    with _explained("write", location):
        local_path(location).mkdir(parents=True, exist_ok=True)


def remove(location: str) -> None:
    """Delete a file or a whole folder, if it is there."""
    with contextlib.suppress(NotFound):
        if is_remote(location):
            _remotely("delete", location, _remove_remote)
            return
        path = local_path(location)
        with _explained("delete", location):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def remove_file(location: str) -> None:
    """As `remove`, in one request."""
    if not is_remote(location):
        return remove(location)
    with contextlib.suppress(NotFound):
        _remotely("delete", location, lambda fs, path: fs.rm_file(path))
    return None


def _remove_remote(fs: Any, path: str) -> None:
    # fsspec's `rm` reads a path as a pattern, which could match another run, and s3fs's hides refusals.
    for file in fs.find(path):
        with contextlib.suppress(FileNotFoundError):
            fs.rm_file(file)
    if not _is_object_store(fs):
        for folder in sorted({path, *fs.find(path, withdirs=True)}, reverse=True):
            with contextlib.suppress(OSError):
                fs.rmdir(folder)


def _is_object_store(fs: Any) -> bool:
    return "s3" in fs.protocol or "gcs" in fs.protocol


def _make_parent(fs: Any, path: str) -> str:
    if not _is_object_store(fs):  # there, this would make a bucket
        fs.makedirs(path.rpartition("/")[0], exist_ok=True)
    return path


class _RemoteFile(io.RawIOBase):
    """Gives a failure in the middle of a file the same retries and message as any other."""

    def __init__(self, file: Any, location: str) -> None:
        self._file, self._location = file, location

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return bool(self._file.seekable())

    def tell(self) -> int:
        return int(self._file.tell())

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._file.seek(offset, whence)
        return self.tell()

    def readall(self) -> bytes:
        return self._read(-1)

    def readinto(self, buffer: Any) -> int:
        content = self._read(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def close(self) -> None:
        super().close()
        self._file.close()

    def _read(self, count: int) -> bytes:
        # A failed read leaves the position where it was, unless the file is a plain stream.
        retry = getattr(self._file, "cache", None) is not None and bool(self._file.size)
        return _retried("read", self._location, lambda: self._file.read(count), retry)


def _sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut, on the file systems that allow it."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _remotely(verb: str, location: str, operation: Callable[[Any, str], T], retry: bool = True) -> T:
    """Run an operation on a URL's file system."""
    fs, path = _file_system(location)

    def attempt() -> T:
        fs.invalidate_cache()  # another machine may have written since the last listing
        return operation(fs, path)

    return _retried(verb, location, attempt, retry)


def _retried(verb: str, location: str, attempt: Callable[[], T], retry: bool) -> T:
    waits = iter(RETRY_WAITS if retry else ())
    while True:
        try:
            return attempt()
        except Exception as error:  # each backend raises its own kinds
            if _is_lasting(error) or (wait := next(waits, None)) is None:
                # A traceback would show the backend's message, and any secret in it.
                raise explain(verb, location, error) from (error if redact(location) == location else None)
            time.sleep(wait)


def _is_lasting(error: Exception) -> bool:
    status = getattr(error, "status", None) or getattr(error, "code", None)  # aiohttp's, and gcsfs's
    return (
        isinstance(error, _LASTING)
        or any(word in type(error).__name__ for word in ("Credential", "ParamValidation", "FileExpired"))
        or status in (400, 401, 403)
        or str(error).startswith("Forbidden")  # gcsfs raises a plain OSError for 403
    )


def _file_system(location: str) -> tuple[Any, str]:
    from fsspec.core import url_to_fs

    if location.partition(":")[0] in _EXTRAS and _USER.search(location):
        raise PacelineError(
            f"{redact(location)}: this kind of URL cannot hold credentials. Put them in the environment, "
            "such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or in the provider's own files."
        )
    try:
        fs, path = url_to_fs(location)
    except ImportError as error:
        extra = _EXTRAS.get(location.partition(":")[0])
        remedy = f'In Paceline\'s source folder, run: pip install ".[{extra}]"' if extra else str(error)
        raise PacelineError(f"{redact(location)}: this kind of URL needs another package. {remedy}") from None
    except (ValueError, OSError) as error:
        raise PacelineError(redact(f"{location}: cannot open this URL ({error}). Check it.")) from None
    return fs, path.rstrip("/")


@contextlib.contextmanager
def _explained(verb: str, location: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise explain(verb, location, error) from error


def explain(verb: str, location: str, error: Exception) -> PacelineError:
    if isinstance(error, FileNotFoundError) and verb != "write":
        return NotFound(f"{redact(location)}: there is no such file or folder. Check the path.")
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        remedy = "Free some space and repeat the command."
    elif is_remote(location):
        remedy = "Check the URL, the connection and the credentials, and repeat the command."
    else:
        remedy = "Check the path and its permissions, and repeat the command."
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    if query := location.partition("?")[2]:
        cause = cause.replace(query, "")
    return PacelineError(redact(f"{location}: cannot {verb} it: {cause.rstrip('.')}. {remedy}"))
