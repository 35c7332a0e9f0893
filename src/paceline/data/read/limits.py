"""Sets the sizes beyond which a file is refused, and the sizes of the chunks that files are read in."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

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
