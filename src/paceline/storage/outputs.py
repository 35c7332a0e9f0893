"""Keeps a command from overwriting a file that it reads.

The output is reserved first, and every read is then checked against it. So the rule holds for each way to
name a file: another path, a link, a pattern, a folder, a config or a cell.
"""

import contextlib
import filecmp
import stat
from collections.abc import Hashable, Iterator

from paceline.errors import PacelineError
from paceline.storage import remote
from paceline.storage.locations import is_remote, local_path, redact

STANDARD_OUTPUT = "/dev/stdout"

_reserved: list[tuple[Hashable, str]] = []


class OutputIsInput(PacelineError):
    """The file to be written is one that is read."""


@contextlib.contextmanager
def reserve(output: str | None) -> Iterator[None]:
    """Make it an error, within the block, to read the file that is at `output` now."""
    identity = _identify_file(output) if output and output != "-" else None
    entries = [(identity, output)] if output and identity else []
    _reserved.extend(entries)
    try:
        yield
    finally:
        del _reserved[len(_reserved) - len(entries) :]


def require_unreserved(location: str) -> None:
    """Raise if the location is the same file as a reserved output."""
    for identity, output in _reserved:
        if identity == _identify_file(location):
            raise _make_overwrite_error(output, location)


def require_no_copy(path: str, name: str) -> None:
    """Raise if a file has a reserved output's content, which is all that identifies piped input."""
    for _, output in _reserved:
        with contextlib.suppress(OSError):
            if filecmp.cmp(path, local_path(remote.canonicalize(output)), shallow=False):
                raise _make_overwrite_error(output, name)


def _identify_file(location: str) -> Hashable:
    """Return a key that is equal for all names of one file, or None if there is no content to lose."""
    if is_remote(location := remote.canonicalize(location)):
        return location
    try:
        status = local_path(location).stat()
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) and status.st_size else None


def _make_overwrite_error(output: str, input_name: str) -> OutputIsInput:
    output_name = "standard output" if output == STANDARD_OUTPUT else output
    alias = "" if input_name == output else f" ({input_name})"
    message = f"{output_name}: this is the input file{alias}, and writing there would spoil it. Name another."
    return OutputIsInput(redact(message))
