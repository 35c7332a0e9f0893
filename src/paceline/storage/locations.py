"""Handles paths and URLs as plain strings, and defines the errors that name them."""

import errno
import os
import posixpath
import re
from pathlib import Path

from paceline.errors import PacelineError

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(://|::)")
_DATABASE = r"postgres(?:ql)?(?:\+\w+)?://"
# A secret key may hold slashes, but a colon that is followed by digits and a slash is a port's.
CREDENTIALS = re.compile(r"://(?:[^/\s@:]+:(?!\d*/)[^\s@]*@|(?=[^/\s]*@))(?:[^/\s]*@)?")


class FileError(PacelineError):
    """Keeps a location and a cause apart, so that a caller can report the cause at a more exact location."""

    @property
    def cause(self) -> str:
        return self.args[-1]

    def __str__(self) -> str:
        return ": ".join(self.args)


class NotFound(FileError):
    """Nothing exists at a location."""


def is_remote(location: str) -> bool:
    return bool(_SCHEME.match(location)) and not location.startswith("file://")


def is_database(location: str) -> bool:
    """Return whether a location is the URL of a database server, which has no files."""
    return bool(re.match(_DATABASE, location))


def local_path(location: str) -> Path:
    return Path(os.path.expanduser(location.removeprefix("file://")))


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names]) if folder else "/".join(names)


def parent(location: str) -> str:
    return location.rstrip("/").rpartition("/")[0] if is_remote(location) else os.path.dirname(location)


def name_of(location: str) -> str:
    """Return the last component of a path or URL, without a web address's query string."""
    path = location.partition("?")[0] if location.startswith(("http://", "https://")) else location
    return path.replace(os.sep, "/").rstrip("/").rpartition("/")[2]


def resolve(location: str, start: str = "") -> str:
    """Return an absolute location. A relative one begins at the folder `start`, or the working folder."""
    if is_remote(location):
        return location
    path = local_path(location)
    if is_remote(start) and not path.is_absolute():
        scheme, _, folder = start.rpartition("://")  # an object store takes ".." for part of a name
        return f"{scheme}://{posixpath.normpath(join(folder, path.as_posix()))}"
    return os.path.abspath(local_path(start) / path)


def redact(text: str) -> str:
    """Return the text without the passwords and signed query strings of any URLs in it."""
    text = re.sub(rf"({_DATABASE}[^\s?]*)\?(\S*password=\S*)", _without_password, text)
    text = CREDENTIALS.sub(_without_credentials, text)
    return re.sub(r"(https?://[^\s?\"']+)\?[^\s\"']*", r"\1", text)


def _without_credentials(found: re.Match[str]) -> str:
    """Keep only a database's user name, which is no secret, and without which its URL would not work."""
    is_user = re.search(f"{_DATABASE}$", found.string[max(0, found.start() - 40) : found.start() + 3])
    return f"://{re.split('[:@]', found[0][3:])[0]}@" if is_user else "://"


def _without_password(url: re.Match[str]) -> str:
    kept = [pair for pair in url[2].split("&") if "password" not in pair.partition("=")[0]]
    return "?".join(filter(None, [url[1], "&".join(kept)]))


def make_file_error(verb: str, location: str, error: Exception) -> PacelineError:
    """Return a user-facing error, with a remedy and no secrets, for a failed operation on a location."""
    if isinstance(error, FileNotFoundError) and verb != "write":
        return NotFound(redact(location), "there is no such file or folder. Check the path.")
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        remedy = "Free some space and repeat the command."
    elif is_remote(location):
        remedy = "Check the URL, the connection and the credentials, and repeat the command."
    else:
        remedy = "Check the path and its permissions, and repeat the command."
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    if query := location.partition("?")[2]:
        cause = cause.replace(query, "")
    return FileError(redact(location), redact(f"cannot {verb} it: {cause.rstrip('.')}. {remedy}"))
