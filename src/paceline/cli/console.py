"""The command line's output. Notices and progress go to stderr, and results go to stdout."""

import contextlib
import io
import json
import logging
import sys
from typing import Any

from paceline import notices, storage
from paceline.errors import escape_controls


class _NoticeHandler(logging.Handler):
    """A logging handler that prints notices to stderr, and each distinct warning only once."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.WARNING:
            print_notice(message)
        elif message not in self._warned:  # Each pass over a file repeats the same warnings.
            self._warned.add(message)
            print_notice(f"Warning: {message}")


class _CheckedStdout(io.FileIO):
    """A raw stdout whose write errors, except for a closed pipe, become user-facing errors."""

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise storage.make_file_error("write", "standard output", error) from None


def prepare_streams() -> None:
    """Make a failed write to stdout an error, and escape any characters that the streams cannot encode.

    Redirected output is buffered, since an unbuffered stream would hide a short write.
    """
    if not sys.stdout.isatty():
        results = io.BufferedWriter(_CheckedStdout(sys.stdout.fileno(), "w", closefd=False))
        sys.stdout = io.TextIOWrapper(results, sys.stdout.encoding)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]


def show_notices() -> None:
    """Send the package's notices and warnings to stderr."""
    notices.logger.handlers = [_NoticeHandler()]
    notices.logger.setLevel(logging.INFO)
    notices.logger.propagate = False


def print_notice(message: str) -> None:
    """Print a message to stderr, with control characters escaped."""
    with contextlib.suppress(OSError):  # Work continues even if stderr has been closed.
        print(escape_controls(message), file=sys.stderr, flush=True)


def print_result(text: str) -> None:
    """Print a result to stdout, with control characters escaped."""
    print(escape_controls(text))


def print_json(value: Any) -> None:
    """Print a value to stdout as one line of strict JSON."""
    print(json.dumps(value, allow_nan=False))


def format_cell(value: Any) -> str:
    """Format a table cell: a number with suitable digits, None as a dash, and anything else as a string."""
    if value is None:
        return "-"
    if isinstance(value, float):
        if abs(value) >= 1000:
            return f"{value:,.0f}"
        return f"{value:.4f}" if 0.001 <= abs(value) < 10 else f"{value:.5g}"
    return f"{value:,}" if isinstance(value, int) and not isinstance(value, bool) else str(value)


def format_table(rows: list[list[Any]], left: int = 1) -> str:
    """Format rows as a text table, with the first `left` columns aligned left and the others right."""
    cells = [[format_cell(cell) for cell in row] for row in rows]
    widths = [max(len(row[i]) for row in cells) for i in range(len(cells[0]))]
    lines = (
        "  ".join(
            c.ljust(w) if i < left else c.rjust(w) for i, (c, w) in enumerate(zip(row, widths, strict=True))
        )
        for row in cells
    )
    return "\n".join(line.rstrip() for line in lines)
