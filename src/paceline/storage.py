"""Files by path or URL. This is the only module that knows fsspec.

Locations are plain strings. Every failure becomes a `PacelineError` that names the location.
"""

import contextlib
import errno
import glob as local_glob
import hashlib
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from paceline.errors import PacelineError

T = TypeVar("T")

PARTIAL_SUFFIX = ".partial"
RETRY_WAITS = (0.2, 1.0, 4.0, 15.0)
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(://|::)")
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
        return join(start, os.path.normpath(path))
    return os.path.abspath(local_path(start) / path)


def redact(text: str) -> str:
    """Text without the passwords and signed query strings of any URLs in it."""
    text = re.sub(r"(://)[^/\s@]+@", r"\1", text)
    return re.sub(r"(https?://[^\s?\"']+)\?[^\s\"']*", r"\1", text)


def cache_folder() -> Path:
    if stated := os.environ.get("PACELINE_CACHE"):
        return Path(stated).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "paceline"


def exists(location: str) -> bool:
    if not is_remote(location):
        return os.path.exists(local_path(location))
    return bool(_remotely("reach", location, lambda fs, path: fs.exists(path)))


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
        return _remotely("read", location, lambda fs, path: fs.open(path, "rb"))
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
            if "s3" not in fs.protocol and "gcs" not in fs.protocol:  # there, this would make a bucket
                fs.makedirs(path.rpartition("/")[0], exist_ok=True)
            fs.pipe_file(path, content)

        _remotely("write", location, put)
        return
    with writing(location) as file:
        file.write(content)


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
            _remotely("write", location, lambda fs, path: fs.put_file(str(partial), path))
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
            _remotely("delete", location, lambda fs, path: fs.rm(path, recursive=True))
            return
        path = local_path(location)
        with _explained("delete", location):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def _sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut, on the file systems that allow it."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _remotely(verb: str, location: str, operation: Callable[[Any, str], T]) -> T:
    """Run an operation on a URL's file system, and retry errors that may pass."""
    fs, path = _file_system(location)
    waits = iter(RETRY_WAITS)
    while True:
        try:
            fs.invalidate_cache()  # another machine may have written since the last listing
            return operation(fs, path)
        except Exception as error:  # each backend raises its own kinds
            lasting = isinstance(error, _LASTING) or "Credential" in type(error).__name__
            wait = None if lasting else next(waits, None)
            if wait is None:
                raise _explain(verb, location, error) from error
            time.sleep(wait)


def _file_system(location: str) -> tuple[Any, str]:
    from fsspec.core import url_to_fs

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
        raise _explain(verb, location, error) from error


def _explain(verb: str, location: str, error: Exception) -> PacelineError:
    if isinstance(error, FileNotFoundError) and verb != "write":
        return NotFound(f"{redact(location)}: there is no such file or folder. Check the path.")
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        remedy = "Free some space and repeat the command."
    elif is_remote(location):
        remedy = "Check the URL, the connection and the credentials, and repeat the command."
    else:
        remedy = "Check the path and its permissions, and repeat the command."
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return PacelineError(redact(f"{location}: cannot {verb} it: {cause.rstrip('.')}. {remedy}"))
