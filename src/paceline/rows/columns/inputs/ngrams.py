"""Encodes text as a TF-IDF bag of word and character n-grams, each identified by a 64-bit hash."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count
from typing import ClassVar

import numpy as np

from paceline.config.encoders import Ngrams
from paceline.data.cache import Arrays
from paceline.data.cells.labels import normalize_list_cells
from paceline.data.cells.words import split_words
from paceline.data.privacy import MIN_SHARED_ROWS
from paceline.data.ragged import Ragged, concatenate_ranges
from paceline.rows.columns.base import Dense, Probe
from paceline.rows.columns.features import Sparse
from paceline.rows.columns.input_base import Input
from paceline.rows.columns.row_chunk import Cells

CHUNK_CHARACTERS = 400_000
LONGEST_WORD = 60
_GRAPH_ENTRIES = 1 << 14
_PRIME = np.uint64(0x9E3779B97F4A7C15)
_POWERS = np.cumprod(np.full(LONGEST_WORD + 2, _PRIME))
_WORD_BIT = np.uint64(1)
"""The lowest bit of a hash tells word n-grams from character n-grams."""


@dataclass
class Bag(Input):
    """The codec that turns a text into n-gram ids and their TF-IDF weights."""

    kind, padded, is_text = "ngrams", "ngrams", True
    free_axes: ClassVar = {"ngrams": ["ngrams"], "weights": ["ngrams"]}
    hashes: np.ndarray
    """The sorted hashes of the vocabulary. An n-gram's id is its position here."""
    rarities: np.ndarray
    """The inverse document frequency (IDF) of each n-gram."""
    lowercase: bool
    words: int
    """The length of the longest word n-gram."""
    characters: int
    """The length of the longest character n-gram."""
    json_lists: bool = False
    """Whether lists are normalised to one notation. Models before format 3 read them as written."""
    common_idf: float | None = None
    """An n-gram with a lower IDF than this is not rare."""

    @staticmethod
    def fit(cells: Cells, settings: Ngrams, lowercase: bool) -> "Bag":
        bag = Bag(np.zeros(1, np.uint64), np.empty(0), lowercase, settings.words, settings.characters, True)
        hashes = bag.hashes
        document_counts: np.ndarray = np.zeros(1)
        for chunk in _split_into_chunks(normalize_list_cells(cells.texts())):
            chunk_hashes, _, hash_index, _ = bag._count_ngrams(chunk)
            hashes, inverse = np.unique(np.concatenate([hashes, chunk_hashes]), return_inverse=True)
            chunk_counts = np.bincount(hash_index, minlength=len(chunk_hashes))
            document_counts = np.bincount(inverse, np.concatenate([document_counts, chunk_counts]))
            if len(hashes) > 8 * settings.vocabulary:  # bounds the memory, at the cost of some rare n-grams
                kept = np.sort(np.argsort(-document_counts, kind="stable")[: 4 * settings.vocabulary])
                hashes, document_counts = hashes[kept], document_counts[kept]
        vocabulary_size = max(1, min(settings.vocabulary, int((document_counts >= settings.min_rows).sum())))
        kept = np.sort(np.argsort(-document_counts, kind="stable")[:vocabulary_size])
        bag.hashes = hashes[kept]
        bag.rarities = (np.log((1 + len(cells)) / (1 + document_counts[kept])) + 1).astype(np.float32)
        bag.common_idf = float(np.log((1 + len(cells)) / (0.5 + MIN_SHARED_ROWS)) + 1)
        return bag

    def knows_a_word(self, text: str) -> bool:
        words = [word for word in split_words(text, self.lowercase) if word.isalnum()]
        if self.common_idf is None or not words:
            return self.common_idf is None
        hashes = _hash_words_and_characters(words, self.characters)[0] | _WORD_BIT
        ids = self.hashes.searchsorted(hashes).clip(max=len(self.hashes) - 1)
        return bool(((self.hashes[ids] == hashes) & (self.rarities[ids] < self.common_idf)).any())

    def encode(self, cells: Cells) -> Arrays:
        ids, weights, lengths = [np.empty(0, np.int32)], [np.empty(0, np.float16)], [np.empty(0, np.int64)]
        texts = normalize_list_cells(cells.texts()) if self.json_lists else cells.texts()
        for chunk in _split_into_chunks(texts):
            chunk_hashes, rows, hash_index, counts = self._count_ngrams(chunk)
            positions = self.hashes.searchsorted(chunk_hashes).clip(max=len(self.hashes) - 1).astype(np.int32)
            known = (self.hashes[positions] == chunk_hashes)[hash_index]
            rows, hash_index, counts = rows[known], hash_index[known], counts[known]
            values = (1 + np.log(counts, dtype=np.float32)) * self.rarities[positions][hash_index]
            # Words and characters each get an L2 norm of 1, or the many character n-grams would drown all.
            group = 2 * rows + (chunk_hashes & _WORD_BIT).astype(np.int8)[hash_index]
            values /= np.sqrt(np.bincount(group, values * values)).astype(np.float32)[group]
            ids.append(positions[hash_index])
            weights.append(values.astype(np.float16))
            lengths.append(np.bincount(rows, minlength=len(chunk)))
        bags = Ragged.from_lengths(np.concatenate(ids), np.concatenate(lengths))
        return {"ngrams": bags, "weights": Ragged(np.concatenate(weights), bags.offsets)}

    def probe(self, probe: Probe) -> Dense:
        ids = probe.ids(1, len(self.hashes) + 1)
        weights = probe.floats(ids.shape[1]) * (ids > 0) / ids.shape[1] ** 0.5
        return {"ngrams": (ids - 1).clip(0), "weights": weights}

    def model_features(self, batch: Dense) -> Sparse:
        used = batch["weights"] != 0
        return Sparse(batch["weights"][used], batch["ngrams"][used], used.sum(1), len(self.hashes))

    def graph_rows(self, batch: Dense) -> int:
        """Limit the rows by the bag's width, as the graph looks up a vector for each entry, even padding."""
        return max(1, _GRAPH_ENTRIES // batch["ngrams"].shape[1])

    def trimmed(self, batch: Dense) -> Dense:
        used = 1 + np.flatnonzero(batch["weights"].any(0)).max(initial=0)
        return batch | {part: batch[part][:, :used] for part in ("ngrams", "weights")}

    def _count_ngrams(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the unique hashes, then the row, hash index and count of each n-gram in each text."""
        # An empty word stands at both ends, so that word n-grams can tell how a text starts and ends.
        split = [["", *split_words(text, self.lowercase), ""] for text in texts]
        word_ids: dict[str, int] = defaultdict(count().__next__)
        tokens = np.fromiter(map(word_ids.__getitem__, chain.from_iterable(split)), np.int64)
        rows = np.repeat(np.arange(len(texts)), [len(words) for words in split])
        word_hashes, char_ngrams = _hash_words_and_characters(list(word_ids), self.characters)

        hashes, ngram_rows = [], []
        run = word_hashes[tokens]
        for n in range(1, self.words + 1):
            starts = rows[: len(run)]
            is_valid = tokens != 0 if n == 1 else starts == rows[n - 1 :]
            hashes.append(run[is_valid] | _WORD_BIT)
            ngram_rows.append(starts[is_valid])
            run = _mix_bits(run[:-1] * _PRIME + word_hashes[tokens[n:]])
        unique_hashes, hash_index = np.unique(
            np.concatenate([char_ngrams.values, *hashes]), return_inverse=True
        )
        sizes, shift = char_ngrams.lengths()[tokens], len(unique_hashes).bit_length()
        pairs = np.concatenate([np.repeat(rows << shift, sizes), np.concatenate(ngram_rows) << shift])
        character_index = hash_index[concatenate_ranges(char_ngrams.offsets[tokens], sizes)]
        pairs |= np.concatenate([character_index, hash_index[len(char_ngrams.values) :]])
        if len(texts) << shift < 1 << 31:
            pairs = pairs.astype(np.int32)
        pairs.sort()
        firsts = np.flatnonzero(np.concatenate([[len(pairs) > 0], pairs[1:] != pairs[:-1]]))
        distinct = pairs[firsts]
        counts = np.diff(firsts, append=len(pairs))
        return unique_hashes, distinct >> shift, distinct & ((1 << shift) - 1), counts


def _hash_words_and_characters(words: list[str], longest: int) -> tuple[np.ndarray, Ragged]:
    """Return each word's hash, and the hashes of its character n-grams from length 2 to `longest`.

    The n-grams include a space at each end of the word.
    """
    padded = [f" {word[:LONGEST_WORD]} " for word in words]
    letters = np.frombuffer("".join(padded).encode("utf-32-le"), np.uint32).astype(np.uint64)
    sizes = np.array([len(word) for word in padded])
    starts = np.cumsum(sizes) - sizes
    positions = np.arange(len(letters)) - np.repeat(starts, sizes)
    word_hashes = _mix_bits(np.add.reduceat(letters * _POWERS[positions], starts))

    room = np.repeat(np.where(sizes > 2, sizes, 0), sizes) - positions
    runs = np.zeros((len(letters), max(0, longest - 1)), np.uint64)
    run = letters
    for n in range(2, longest + 1):
        run = run[:-1] * _PRIME + letters[n - 1 :]
        runs[: len(run), n - 2] = run
    fits = room[:, None] >= np.arange(2, longest + 1)
    return word_hashes, Ragged.from_lengths(
        _mix_bits(runs[fits]) & ~_WORD_BIT, np.add.reduceat(fits.sum(1), starts)
    )


def _mix_bits(values: np.ndarray) -> np.ndarray:
    values = (values ^ (values >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return values ^ (values >> np.uint64(29))


def _split_into_chunks(texts: list[str]) -> Iterator[list[str]]:
    """Yield consecutive slices of the texts, each of about `CHUNK_CHARACTERS` characters."""
    start = size = 0
    for stop, text in enumerate(texts, 1):
        size += len(text) + 1
        if size >= CHUNK_CHARACTERS or stop == len(texts):
            yield texts[start:stop]
            start, size = stop, 0
