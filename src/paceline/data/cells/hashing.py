"""Compute 64-bit hashes of cells and rows that are the same in every process and on every machine."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from paceline.data.cells import arrow
from paceline.data.cells.text import as_text, clean_cells

_STEP = np.uint64(0x9E3779B97F4A7C15)
_MASKS = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


def hash_texts(array: pa.Array) -> np.ndarray:
    """Return a hash of each cell's text or bytes. A missing cell hashes as the empty string."""
    array = arrow.contiguous(array)
    if arrow.is_tensor(array.type):
        array = array.storage
    if arrow.is_list(array.type) and arrow.is_number(array.type.value_type):
        items = array.flatten()
        items = items.cast(pa.float64()) if pa.types.is_decimal(items.type) else items
        content = arrow.to_numpy(items)
        lengths = arrow.to_numpy(pc.list_value_length(array)).astype(np.int64) * content.itemsize
        return _hash_byte_ranges(content.view(np.uint8), np.cumsum(lengths) - lengths, lengths)
    array = array.cast(pa.binary()) if arrow.is_bytes(array.type) else as_text(array)
    if not len(array):
        return np.empty(0, np.uint64)
    _, offsets, content = array.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(array) + 1, array.offset * 4).astype(np.int64)
    lengths = np.diff(bounds) * arrow.to_numpy(array.is_valid())
    used = np.frombuffer(content or b"", np.uint8)[bounds[0] : bounds[-1]]
    return _hash_byte_ranges(used, bounds[:-1] - bounds[0], lengths)


def hash_rows(columns: Sequence[pa.Array]) -> np.ndarray:
    """Return a hash of each row of some columns, in order. Whitespace around a cell is ignored."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for array in columns:
        cells = clean_cells(array) if arrow.is_text(array.type) else array
        hashes = _mix_bits(hashes * _STEP + hash_texts(cells))
    return hashes


def digest(text: str) -> bytes:
    """Return a hash to store in place of a text. Unlike `hash_texts`, it can be undone only by guessing."""
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()


def hash_numbers(numbers: np.ndarray) -> np.ndarray:
    """Return a hash to store in place of each number."""
    bits = (numbers.astype(np.float64) + 0.0).view(np.uint64)  # The sum turns -0.0 into 0.0.
    return _mix_bits(bits + _STEP) + bits  # The mixing alone could be inverted.


def _hash_byte_ranges(content: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Hash each byte range: every 8-byte word is mixed with its position, and the words are summed."""
    padded = np.concatenate([content, np.zeros(8, np.uint8)])
    word_at = np.ndarray(len(content) + 1, "<u8", padded, strides=(1,))
    word_counts = np.maximum((lengths + 7) // 8, 1)
    first_words = np.cumsum(word_counts) - word_counts
    positions = np.arange(word_counts.sum()) - np.repeat(first_words, word_counts)
    words = word_at[np.repeat(starts, word_counts) + 8 * positions]
    words[first_words + word_counts - 1] &= _MASKS[lengths - 8 * (word_counts - 1)]
    mixed = _mix_bits(words ^ _mix_bits((positions + 1).astype(np.uint64) * _STEP))
    return _mix_bits(np.add.reduceat(mixed, first_words) + lengths.astype(np.uint64))


def _mix_bits(values: np.ndarray) -> np.ndarray:
    """Scramble the bits of each value with the finaliser of SplitMix64."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
