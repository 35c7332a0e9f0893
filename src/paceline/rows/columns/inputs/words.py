"""Encodes text as word ids."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

from paceline.config.encoders import Lstm
from paceline.data.cache import Arrays
from paceline.data.cells.lists import normalize_list_cells
from paceline.data.cells.words import RESERVED, UNKNOWN, WordIds, frequent_words, hash_word, split_words
from paceline.data.ragged import Ragged
from paceline.rows.columns.base import Batching, Dense, Input, Probe
from paceline.rows.columns.row_chunk import Cells


@dataclass
class Words(Input):
    """The codec that turns a text into a sequence of word ids."""

    kind, padded, batching = "words", "words", Batching.LIKE_LENGTHS
    is_text = True
    free_axes: ClassVar[Mapping[str, list[str]]] = {"words": ["words"]}
    vocabulary: list[str]
    """The hash of each word, by id. Versions before 0.3.0 stored the words."""
    lowercase: bool
    max_words: int
    json_lists: bool = field(default=False, kw_only=True)
    """This means the same as in `Bag`."""

    @staticmethod
    def fit(cells: Cells, settings: Lstm, lowercase: bool) -> "Words":
        rows = (
            split_words(text, lowercase)[: settings.max_words] for text in normalize_list_cells(cells.texts())
        )
        return Words(
            RESERVED + frequent_words(rows, settings.vocabulary, settings.min_count),
            lowercase,
            settings.max_words,
            json_lists=True,
        ).hashed()

    def hashed(self) -> Self:
        return replace(self, vocabulary=list(map(hash_word, self.vocabulary)))

    @functools.cached_property
    def _ids(self) -> WordIds:
        return WordIds(self.vocabulary)

    def encode(self, cells: Cells) -> Arrays:
        texts = normalize_list_cells(cells.texts()) if self.json_lists else cells.texts()
        rows = [split_words(text, self.lowercase) for text in texts]
        cut = sum(len(words) > self.max_words for words in rows)
        cells.note(cut, f"was cut to {self.max_words} words (max_words of its encoder)")
        return {"words": Ragged.from_lists([self.look_up(words) for words in rows])}

    def probe(self, probe: Probe) -> Dense:
        return {"words": probe.ids(1, len(self.vocabulary))}

    def look_up(self, words: list[str]) -> list[int]:
        """Return the words' ids. An empty text is one unknown word, so every row has something to pool."""
        return list(map(self._ids.__getitem__, words[: self.max_words])) or [UNKNOWN]
