"""Sizes beyond which a file is refused, and the sizes of the pieces that files are read in."""

MAX_ROW_BYTES = 64 << 20
MAX_COLUMNS = 100_000
MAX_NESTING = 64
MAX_SHEET_CELLS = 100_000_000
# A compressed file may always grow to the first size, and beyond it to this multiple of its own.
FREE_EXPANSION_BYTES = 256 << 20
MAX_EXPANSION = 500

SAMPLE_BYTES = 256 << 10
CHUNK_BYTES = 4 << 20
CHUNK_ROWS = 32_768
REMEMBERED_BYTES = 32 << 20
