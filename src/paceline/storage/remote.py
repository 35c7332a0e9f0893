"""Runs operations on URLs, with retries. This is the only module that uses fsspec."""

import io
import os
from collections.abc import Callable
from typing import Any, TypeVar

from paceline.errors import PacelineError
from paceline.storage.locations import CREDENTIALS, is_remote, make_file_error, redact

T = TypeVar("T")

RETRY_WAITS = (0.2, 1.0, 4.0, 15.0)
OBJECT_STORES = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}  # scheme: the pip extra for it
_PERMANENT = FileNotFoundError | PermissionError | IsADirectoryError | NotADirectoryError | FileExistsError


def run(verb: str, location: str, operation: Callable[[Any, str], T], retry: bool = True) -> T:
    """Run an operation on a URL's file system."""
    fs, path = _open_file_system(location)

    def attempt() -> T:
        fs.invalidate_cache()  # another machine may have written since the last listing
        return operation(fs, path)

    return _call_with_retries(verb, location, attempt, retry)


def canonicalize(location: str) -> str:
    """Return the one spelling that all the URLs of a file share. A local path stays as it is."""
    if not is_remote(location):
        return location
    fs, path = _open_file_system(location)
    protocols = [fs.protocol] if isinstance(fs.protocol, str) else fs.protocol
    return f"{protocols[0]}://{path}"


def remove_empty_folder(fs: Any, path: str) -> None:
    if not _is_object_store(fs) and not fs.ls(path):  # an object store has no folders, only buckets
        fs.rmdir(path)


def _is_object_store(fs: Any) -> bool:
    return "s3" in fs.protocol or "gcs" in fs.protocol


def make_parent(fs: Any, path: str) -> str:
    """Create the path's parent folder where the file system has folders, and return the path."""
    if not _is_object_store(fs):  # there, this would make a bucket
        fs.makedirs(path.rpartition("/")[0], exist_ok=True)
    return path


class RemoteFile(io.RawIOBase):
    """A read-only remote file whose reads are retried, and reported, like any other remote call."""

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
        return _call_with_retries("read", self._location, lambda: self._file.read(count), retry)


def _call_with_retries(verb: str, location: str, attempt: Callable[[], T], retry: bool) -> T:
    """Call `attempt`, retrying transient errors if `retry`, and raise a `PacelineError` if it fails."""
    import tenacity

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: retry and not _is_permanent(error)),
        wait=tenacity.wait_chain(*map(tenacity.wait_fixed, RETRY_WAITS)),
        stop=tenacity.stop_after_attempt(len(RETRY_WAITS) + 1),
        reraise=True,
    )
    try:
        return retrying(attempt)
    except Exception as error:  # each backend raises its own kinds
        # A traceback would show the backend's message, and any secret in it.
        raise make_file_error(verb, location, error) from (error if redact(location) == location else None)


def _is_permanent(error: BaseException) -> bool:
    """Return whether a retry cannot help, as with a missing file or wrong credentials."""
    status = getattr(error, "status", None) or getattr(error, "code", None)  # aiohttp's, and gcsfs's
    return (
        not isinstance(error, Exception)  # such as Ctrl-C
        or isinstance(error, _PERMANENT)
        or any(word in type(error).__name__ for word in ("Credential", "ParamValidation", "FileExpired"))
        or status in (400, 401, 403)
        or str(error).startswith("Forbidden")  # gcsfs raises a plain OSError for 403
    )


def _open_file_system(location: str) -> tuple[Any, str]:
    """Return the fsspec file system for a URL, and the path within it."""
    from fsspec.core import url_to_fs

    if location.partition(":")[0] in OBJECT_STORES and CREDENTIALS.search(location):
        raise PacelineError(
            f"{redact(location)}: this kind of URL cannot hold credentials. Put them in the environment, "
            "such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or in the provider's own files."
        )
    try:
        fs, path = url_to_fs(location)
    except ImportError as error:
        extra = OBJECT_STORES.get(location.partition(":")[0])
        remedy = f'In Paceline\'s source folder, run: pip install ".[{extra}]"' if extra else str(error)
        raise PacelineError(f"{redact(location)}: this kind of URL needs another package. {remedy}") from None
    except (ValueError, OSError) as error:
        raise PacelineError(redact(f"{location}: cannot open this URL ({error}). Check it.")) from None
    return fs, path.rstrip("/")
