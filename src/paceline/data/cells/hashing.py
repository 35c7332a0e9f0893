"""64-bit hashes of cells and rows that are the same in every process and on every machine."""

import hashlib
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from paceline.data.cells import arrow
from paceline.data.cells.text import as_text, present_text

_STEP = np.uint64(0x9E3779B97F4A7C15)
_MASKS = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


class Rows(Protocol):
    def __len__(self) -> int: ...

    def column(self, name: str) -> pa.Array: ...


def hash_texts(array: pa.Array) -> np.ndarray:
    """One hash for each cell, of its text or its bytes. A missing cell hashes as the empty text."""
    array = arrow.contiguous(array)
    if arrow.is_tensor(array.type):
        array = array.storage
    if arrow.is_list(array.type) and arrow.is_number(array.type.value_type):
        items = array.flatten()
        items = items.cast(pa.float64()) if pa.types.is_decimal(items.type) else items
        content = arrow.to_numpy(items)
        lengths = arrow.to_numpy(pc.list_value_length(array)).astype(np.int64) * content.itemsize
        return _hash_runs(content.view(np.uint8), np.cumsum(lengths) - lengths, lengths)
    array = array.cast(pa.binary()) if arrow.is_bytes(array.type) else as_text(array)
    if not len(array):
        return np.empty(0, np.uint64)
    _, offsets, content = array.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(array) + 1, array.offset * 4).astype(np.int64)
    lengths = np.diff(bounds) * arrow.to_numpy(array.is_valid())
    used = np.frombuffer(content or b"", np.uint8)[bounds[0] : bounds[-1]]
    return _hash_runs(used, bounds[:-1] - bounds[0], lengths)


def hash_rows(chunk: Rows, columns: Sequence[str]) -> np.ndarray:
    """One hash for each row, of these columns in this order. Spaces around a cell do not count."""
    hashes = np.zeros(len(chunk), np.uint64)
    for name in columns:
        array = chunk.column(name)
        hashes = _mixed(
            hashes * _STEP + hash_texts(present_text(array) if arrow.is_text(array.type) else array)
        )
    return hashes


def digest(text: str) -> bytes:
    """Return a hash to store in place of a text. Unlike `hash_texts`, it can be undone only by guessing."""
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()


def hash_numbers(numbers: np.ndarray) -> np.ndarray:
    """Return a hash to store in place of each number."""
    bits = (numbers.astype(np.float64) + 0.0).view(np.uint64)  # the sum turns -0.0 into 0.0
    return _mixed(bits + _STEP) + bits  # the mixing alone could be run backwards


def _hash_runs(content: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Hash runs of bytes eight at a time: each word is mixed with its position, and the words are summed."""
    padded = np.concatenate([content, np.zeros(8, np.uint8)])
    word_at = np.ndarray(len(content) + 1, "<u8", padded, strides=(1,))
    counts = np.maximum((lengths + 7) // 8, 1)
    firsts = np.cumsum(counts) - counts
    positions = np.arange(counts.sum()) - np.repeat(firsts, counts)
    words = word_at[np.repeat(starts, counts) + 8 * positions]
    words[firsts + counts - 1] &= _MASKS[lengths - 8 * (counts - 1)]
    sums = np.add.reduceat(_mixed(words ^ _mixed((positions + 1).astype(np.uint64) * _STEP)), firsts)
    return _mixed(sums + lengths.astype(np.uint64))


def _mixed(values: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
