"""Text as a TF-IDF bag of word and character n-grams, each known by a 64-bit hash."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count
from typing import ClassVar

import numpy as np

from paceline.config.encoders import Ngrams
from paceline.data.cache import Arrays
from paceline.data.cells.lists import with_json_lists
from paceline.data.cells.words import split_words
from paceline.data.ragged import Ragged, spans
from paceline.rows.columns.base import Dense, Input, Probe
from paceline.rows.columns.features import Sparse
from paceline.rows.columns.row_chunk import Cells

PIECE_CHARACTERS = 400_000
LONGEST_WORD = 60
_GRAPH_ENTRIES = 1 << 14
_PRIME = np.uint64(0x9E3779B97F4A7C15)
_POWERS = np.cumprod(np.full(LONGEST_WORD + 2, _PRIME))
_OF_WORDS = np.uint64(1)
"""The lowest bit of a hash tells word n-grams from character n-grams."""


@dataclass
class Bag(Input):
    kind, padded, is_text = "ngrams", "ngrams", True
    free_axes: ClassVar = {"ngrams": ["ngrams"], "weights": ["ngrams"]}
    hashes: np.ndarray
    """Sorted. An n-gram's id is its position here."""
    rarities: np.ndarray
    lowercase: bool
    words: int
    characters: int
    json_lists: bool = False
    """Whether a list is read alike in any spelling. Models before format 3 read it as it was written."""

    @staticmethod
    def fit(cells: Cells, settings: Ngrams, lowercase: bool) -> "Bag":
        bag = Bag(np.zeros(1, np.uint64), np.empty(0), lowercase, settings.words, settings.characters, True)
        hashes = bag.hashes
        rows: np.ndarray = np.zeros(1)
        for piece in _pieces(with_json_lists(cells.texts())):
            found, _, which, _ = bag._count(piece)
            hashes, inverse = np.unique(np.concatenate([hashes, found]), return_inverse=True)
            rows = np.bincount(inverse, np.concatenate([rows, np.bincount(which, minlength=len(found))]))
            if len(hashes) > 8 * settings.vocabulary:  # bounds the memory, at the cost of some rare n-grams
                kept = np.sort(np.argsort(-rows, kind="stable")[: 4 * settings.vocabulary])
                hashes, rows = hashes[kept], rows[kept]
        common = max(1, min(settings.vocabulary, int((rows >= settings.min_rows).sum())))
        kept = np.sort(np.argsort(-rows, kind="stable")[:common])
        bag.hashes = hashes[kept]
        bag.rarities = (np.log((1 + len(cells)) / (1 + rows[kept])) + 1).astype(np.float32)
        return bag

    def encode(self, cells: Cells) -> Arrays:
        ids, weights, lengths = [np.empty(0, np.int32)], [np.empty(0, np.float16)], [np.empty(0, np.int64)]
        for piece in _pieces(with_json_lists(cells.texts()) if self.json_lists else cells.texts()):
            found, rows, which, counts = self._count(piece)
            at = self.hashes.searchsorted(found).clip(max=len(self.hashes) - 1).astype(np.int32)
            known = (self.hashes[at] == found)[which]
            rows, which, counts = rows[known], which[known], counts[known]
            values = (1 + np.log(counts, dtype=np.float32)) * self.rarities[at][which]
            # Words and characters each get a length of 1, or the many character n-grams would drown all.
            group = 2 * rows + (found & _OF_WORDS).astype(np.int8)[which]
            values /= np.sqrt(np.bincount(group, values * values)).astype(np.float32)[group]
            ids.append(at[which])
            weights.append(values.astype(np.float16))
            lengths.append(np.bincount(rows, minlength=len(piece)))
        bags = Ragged.from_lengths(np.concatenate(ids), np.concatenate(lengths))
        return {"ngrams": bags, "weights": Ragged(np.concatenate(weights), bags.offsets)}

    def probe(self, probe: Probe) -> Dense:
        ids = probe.ids(1, len(self.hashes) + 1)
        weights = probe.floats(ids.shape[1]) * (ids > 0) / ids.shape[1] ** 0.5
        return {"ngrams": (ids - 1).clip(0), "weights": weights}

    def for_members(self, batch: Dense) -> Sparse:
        used = batch["weights"] != 0
        return Sparse(batch["weights"][used], batch["ngrams"][used], used.sum(1), len(self.hashes))

    def graph_rows(self, batch: Dense) -> int:
        """The graph looks up a vector for each place in a bag, padding too."""
        return max(1, _GRAPH_ENTRIES // batch["ngrams"].shape[1])

    def trimmed(self, batch: Dense) -> Dense:
        used = 1 + np.flatnonzero(batch["weights"].any(0)).max(initial=0)
        return batch | {part: batch[part][:, :used] for part in ("ngrams", "weights")}

    def _count(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The distinct hashes; and for each n-gram of each row: the row, its place in those, its count."""
        # An empty word stands at both ends, so that word n-grams can tell how a text starts and ends.
        split = [["", *split_words(text, self.lowercase), ""] for text in texts]
        numbers: dict[str, int] = defaultdict(count().__next__)
        tokens = np.fromiter(map(numbers.__getitem__, chain.from_iterable(split)), np.int64)
        rows = np.repeat(np.arange(len(texts)), [len(words) for words in split])
        word_hashes, inside = _spell(list(numbers), self.characters)

        hashes, owners = [], []
        run = word_hashes[tokens]
        for n in range(1, self.words + 1):
            starts = rows[: len(run)]
            whole = tokens != 0 if n == 1 else starts == rows[n - 1 :]
            hashes.append(run[whole] | _OF_WORDS)
            owners.append(starts[whole])
            run = _mixed(run[:-1] * _PRIME + word_hashes[tokens[n:]])
        found, which = np.unique(np.concatenate([inside.values, *hashes]), return_inverse=True)
        sizes, shift = inside.lengths()[tokens], len(found).bit_length()
        pairs = np.concatenate([np.repeat(rows << shift, sizes), np.concatenate(owners) << shift])
        pairs |= np.concatenate([which[spans(inside.offsets[tokens], sizes)], which[len(inside.values) :]])
        if len(texts) << shift < 1 << 31:
            pairs = pairs.astype(np.int32)
        pairs.sort()
        firsts = np.flatnonzero(np.concatenate([[len(pairs) > 0], pairs[1:] != pairs[:-1]]))
        distinct = pairs[firsts]
        return found, distinct >> shift, distinct & ((1 << shift) - 1), np.diff(firsts, append=len(pairs))


def _spell(words: list[str], longest: int) -> tuple[np.ndarray, Ragged]:
    """Each word's hash, and the hashes of the runs of 2 or more characters in it and the spaces around it."""
    padded = [f" {word[:LONGEST_WORD]} " for word in words]
    letters = np.frombuffer("".join(padded).encode("utf-32-le"), np.uint32).astype(np.uint64)
    sizes = np.array([len(word) for word in padded])
    starts = np.cumsum(sizes) - sizes
    positions = np.arange(len(letters)) - np.repeat(starts, sizes)
    word_hashes = _mixed(np.add.reduceat(letters * _POWERS[positions], starts))

    room = np.repeat(np.where(sizes > 2, sizes, 0), sizes) - positions
    runs = np.zeros((len(letters), max(0, longest - 1)), np.uint64)
    run = letters
    for n in range(2, longest + 1):
        run = run[:-1] * _PRIME + letters[n - 1 :]
        runs[: len(run), n - 2] = run
    fits = room[:, None] >= np.arange(2, longest + 1)
    return word_hashes, Ragged.from_lengths(
        _mixed(runs[fits]) & ~_OF_WORDS, np.add.reduceat(fits.sum(1), starts)
    )


def _mixed(values: np.ndarray) -> np.ndarray:
    values = (values ^ (values >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return values ^ (values >> np.uint64(29))


def _pieces(texts: list[str]) -> Iterator[list[str]]:
    start = size = 0
    for stop, text in enumerate(texts, 1):
        size += len(text) + 1
        if size >= PIECE_CHARACTERS or stop == len(texts):
            yield texts[start:stop]
            start, size = stop, 0
