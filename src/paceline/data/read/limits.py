"""Refuses files that are beyond the limits, and sets the sizes of the chunks that files are read in."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from paceline.errors import PacelineError
from paceline.storage import FileError

T = TypeVar("T")

MAX_ROW_BYTES = 64 << 20
MAX_COLUMNS = 100_000
MAX_NESTING = 64
MAX_SHEET_CELLS, SHEET_CELL_BYTES = 100_000_000, 330  # the second is the memory that one takes to load
# A compressed file may always grow to the first size, and beyond it to this multiple of its own.
FREE_EXPANSION_BYTES = 256 << 20
MAX_EXPANSION = 500

SAMPLE_BYTES = 256 << 10
CHUNK_BYTES = 4 << 20
CHUNK_ROWS = 32_768
REMEMBERED_BYTES = 32 << 20


def check_expansion(name: str, expanded: int, compressed_size: int) -> None:
    """Raise if a file decompresses to so many times its size that it could be a decompression bomb."""
    if expanded > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * compressed_size):
        raise FileError(
            name,
            f"it decompresses to more than {MAX_EXPANSION} times its size, which is the limit. "
            "If that is right, decompress it yourself or save it as CSV, and name the result.",
        )


def require_width(count: int, source: str) -> None:
    if count > MAX_COLUMNS:
        raise PacelineError(
            f"{source}: it has more than {MAX_COLUMNS:,} columns, which is the limit. "
            "Check data.read.delimiter, or store long vectors as lists in Parquet or as arrays in .npz."
        )


def row_too_long(location: str) -> PacelineError:
    return FileError(
        location,
        f"a row is longer than {MAX_ROW_BYTES >> 20} MB, which is the limit. "
        "Look for a quote that never closes, or for missing line ends.",
    )


def nesting_error(source: str) -> PacelineError:
    return PacelineError(
        f"{source}: values are nested more than {MAX_NESTING} deep, which is the limit. Flatten them."
    )


def batched(items: Iterable[T], size_of: Callable[[T], int], rows: int = CHUNK_ROWS) -> Iterator[list[T]]:
    """Yield the items in lists, each ending once it has `rows` items or more than `CHUNK_BYTES`."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size > CHUNK_BYTES or len(batch) == rows:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
