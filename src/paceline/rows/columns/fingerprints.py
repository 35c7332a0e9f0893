"""Small summaries of each row's inputs, by which a copy of the row can be recognised in any file.

They depend on no fitted codec and, as far as possible, not on how the file spells its cells. Runs store them,
so the way that they are computed cannot change.
"""

import hashlib
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from paceline.config.inputs import CategoryInput, DateInput, Input, NumberInput
from paceline.data.cells import arrow
from paceline.data.cells.dates import DateFormat, parse_dates
from paceline.data.cells.hashing import hash_texts
from paceline.data.cells.numbers import NumberFormat, parse_numbers
from paceline.data.cells.text import clean_cells
from paceline.data.cells.words import UNSPACED
from paceline.rows.columns.registry import PREVIEWS, is_text
from paceline.rows.columns.row_chunk import Cells, RowChunk

Fingerprints = dict[str, np.ndarray]
"""Arrays with one entry for each row.

- `exact` is a hash of all the inputs, and `table` a hash of those that are neither text nor images.
- `frequency` is how often an independent row would have the same inputs.
- `words`, if there is text, holds the smallest hashes of the row's words. Its lowest bit marks a word with a
  digit, and 0 is padding.
- `thumbnail`, if there are images, holds a few pixels of each.
"""

SKETCH_WORDS = 32
THUMBNAIL_BRIGHTNESS, THUMBNAIL_COLOUR = 12, 4
"""The side lengths of a thumbnail's planes. JPEG keeps less of the colour than of the brightness."""

_READ_CHARACTERS = 4_000
_BLOCK_ROWS = 2_048
_BOILERPLATE_SHARE = 0.05
"""A text or image that fills this share of a column is boilerplate, and identifies no observation."""
_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32)
_IS_DIGIT = np.array([chr(byte) in "0123456789" for byte in range(256)])
_IS_WORD = np.array([byte > 127 or chr(byte).isalnum() for byte in range(256)])


def fingerprint(chunk: RowChunk, inputs: Mapping[str, Input]) -> Fingerprints:
    """Return the fingerprints of a chunk's rows. Unreadable cells are left for the codecs to report."""
    exact = table = np.zeros(len(chunk.rows), np.uint64)
    frequency = np.ones(len(chunk.rows), np.float32)
    texts, thumbnails = [], []
    for name, settings in sorted(inputs.items()):
        cells = chunk.cells(name).quiet()
        min_frequency = _BOILERPLATE_SHARE
        if preview := PREVIEWS.get(settings.type):
            summaries = map(_summarise_images, preview(cells, settings))
            hashes, thumbnail = map(np.concatenate, zip(*summaries, strict=True))
            thumbnails.append(thumbnail)
        elif is_text(settings.type):
            texts.append(clean_cells(cells.array, cells.reading.data.missing))
            hashes = hash_texts(texts[-1])
        else:
            hashes, min_frequency = _hash_values(cells, settings), 0.0
            table = combine(table, hashes)
        exact = combine(exact, hashes)
        frequencies = _estimate_frequencies(hashes)
        frequency *= np.where(frequencies >= min_frequency, frequencies, 0)
    fingerprints: Fingerprints = {"exact": exact, "table": table, "frequency": frequency}
    if texts:
        starts = range(0, len(chunk.rows), _BLOCK_ROWS)
        blocks = [[column.slice(start, _BLOCK_ROWS) for column in texts] for start in starts]
        fingerprints["words"] = np.concatenate([_sketch_words(block) for block in blocks])
    if thumbnails:
        fingerprints["thumbnail"] = np.hstack(thumbnails)
    return fingerprints


def combine(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each ordered pair of 64-bit values."""
    mixed = first * np.uint64(0x9E3779B97F4A7C15) + second
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    return mixed ^ (mixed >> np.uint64(29))


def _estimate_frequencies(hashes: np.ndarray) -> np.ndarray:
    """Return the share of the other rows that have each row's value. Counting buckets saves a sort."""
    buckets = (hashes >> np.uint64(46)).astype(np.intp)
    return ((np.bincount(buckets)[buckets] - 1) / max(1, len(hashes) - 1)).astype(np.float32)


def _hash_values(cells: Cells, settings: Input) -> np.ndarray:
    """Hash numbers and dates by their value, so that "1.50" in a CSV file matches 1.5 in a data frame."""
    array, formats, missing = cells.array, cells.reading.formats, cells.reading.data.missing
    column, is_string = cells.column or cells.name, arrow.is_text(array.type)
    if isinstance(settings, NumberInput):
        decimal_mark = formats.decimal(column, None) if is_string else "."
        values, unreadable = parse_numbers(array, NumberFormat(decimal_mark), missing)
    elif isinstance(settings, DateInput):
        order = formats.date_order(column, None) if is_string else "ymd"
        values, unreadable = parse_dates(array, DateFormat(order), missing)
    elif isinstance(settings, CategoryInput) or is_string:
        return hash_texts(pc.utf8_lower(clean_cells(array, missing)))
    else:
        return hash_texts(array)
    # Programs disagree about a fraction's last digits, and frames often hold float32.
    fractions = values.clip(-(2**23), 2**23).astype(np.float32)
    values = np.where(np.abs(values) < 2**23, fractions, np.rint(values)) + 0.0
    bits = np.nan_to_num(values, nan=np.inf).astype(np.float64).view(np.uint64)
    hashes = combine(combine(np.ones_like(bits), bits), bits)
    return np.where(unreadable, hash_texts(clean_cells(array)), hashes) if unreadable.any() else hashes


def _sketch_words(columns: list[pa.Array]) -> np.ndarray:
    """Return a bottom-k sketch of the set of words in each row: all of them, unless the text is long."""
    keys = np.sort(np.concatenate([_hash_words(column) for column in columns]))
    keys = keys[np.diff(keys, prepend=np.uint64(0)) > 0]
    rows = (keys >> np.uint64(32)).astype(np.intp)
    sizes = np.bincount(rows, minlength=len(columns[0]))
    ranks = np.arange(len(keys)) - (np.cumsum(sizes) - sizes)[rows]
    sketch, kept = np.zeros((len(sizes), SKETCH_WORDS), np.uint32), ranks < SKETCH_WORDS
    sketch[rows[kept], ranks[kept]] = keys[kept].astype(np.uint32)
    return sketch


def _hash_words(texts: pa.Array) -> np.ndarray:
    """Return one value for each word, with its row in the upper 32 bits and its hash in the lower."""
    texts = pc.utf8_slice_codeunits(texts, 0, _READ_CHARACTERS).fill_null(arrow.string(""))
    if not arrow.to_numpy(pc.string_is_ascii(texts)).all():
        texts = pc.replace_substring_regex(texts, r"[^\p{L}\p{N}\p{M} -~]", " ")
        texts = pc.replace_substring_regex(texts, f"[{UNSPACED}]", r" \0 ")
    texts = pc.binary_join_element_wise(pc.utf8_lower(texts), arrow.string(""), arrow.string(" "))
    offsets = np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1)
    content = np.frombuffer(texts.buffers()[2], np.uint8, offsets[-1])
    in_word = _IS_WORD[content]
    starts, stops = np.flatnonzero(np.diff(in_word, prepend=False)).reshape(-1, 2).T
    if not len(starts):
        return np.empty(0, np.uint64)
    letters, bounds = content[in_word], np.cumsum(np.r_[0, stops - starts], dtype=np.int32)
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(letters)]
    hashes = hash_texts(pa.Array.from_buffers(pa.binary(), len(starts), buffers)) >> np.uint64(32)
    has_digit = np.logical_or.reduceat(_IS_DIGIT[letters], bounds[:-1])
    rows = np.repeat(np.arange(len(texts), dtype=np.uint64), np.diff(starts.searchsorted(offsets)))
    return rows << np.uint64(32) | (hashes | np.uint64(3)) - ~has_digit


def _summarise_images(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a hash of each image's pixels, and its thumbnail."""
    digests = b"".join(hashlib.blake2b(image.tobytes(), digest_size=8).digest() for image in pixels)
    planes = _average_pool(pixels.transpose(0, 3, 1, 2), THUMBNAIL_BRIGHTNESS)
    planes = np.einsum("kc,nchw->nkhw", _TO_YCBCR, planes.repeat(3 // pixels.shape[3], 1))
    colour = _average_pool(planes[:, 1:], THUMBNAIL_COLOUR) + 128
    thumbnail = np.hstack([planes[:, 0].reshape(len(pixels), -1), colour.reshape(len(pixels), -1)])
    return np.frombuffer(digests, "<u8"), np.rint(thumbnail).clip(0, 255).astype(np.uint8)


def _average_pool(planes: np.ndarray, side: int) -> np.ndarray:
    """Resize the last two axes to `side`, by the mean of the area that each new pixel covers."""
    rows, columns = (
        np.eye(length, dtype=np.float32).repeat(side, 0).reshape(side, length, length).mean(1)
        for length in planes.shape[-2:]
    )
    return rows @ planes.astype(np.float32) @ columns.T
