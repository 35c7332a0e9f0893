"""Text as word ids, flat or in sentences."""

import functools
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from paceline.config.encoders import Hierarchical, Lstm
from paceline.data.cache import Arrays
from paceline.data.cells.words import RESERVED, UNKNOWN, frequent_words, split_sentences, split_words
from paceline.data.ragged import Ragged, spans
from paceline.rows.column import Cells, Codec


@dataclass
class Words(Codec):
    kind = "words"
    vocabulary: list[str]
    lowercase: bool
    max_words: int

    @staticmethod
    def fit(cells: Cells, settings: Lstm, lowercase: bool) -> "Words":
        rows = (split_words(text, lowercase)[: settings.max_words] for text in cells.texts())
        return Words(
            RESERVED + frequent_words(rows, settings.vocabulary, settings.min_count),
            lowercase,
            settings.max_words,
        )

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {word: i for i, word in enumerate(self.vocabulary)}

    def encode(self, cells: Cells) -> Arrays:
        rows = [split_words(text, self.lowercase) for text in cells.texts()]
        cut = sum(len(words) > self.max_words for words in rows)
        cells.note(cut, f"was cut to {self.max_words} words (max_words of its encoder)")
        return {"words": Ragged.from_lists([self.look_up(words) for words in rows])}

    def look_up(self, words: list[str]) -> list[int]:
        """An empty text is one unknown word, so that every row has something to pool."""
        return list(map(self._ids.get, words[: self.max_words], repeat(UNKNOWN))) or [UNKNOWN]


@dataclass
class Sentences(Words):
    kind = "sentences"
    max_sentences: int

    @staticmethod
    def fit_documents(cells: Cells, settings: Hierarchical, lowercase: bool) -> "Sentences":
        rows = (split_words(text, lowercase) for text in cells.texts())
        vocabulary = RESERVED + frequent_words(rows, settings.vocabulary, settings.min_count)
        return Sentences(vocabulary, lowercase, settings.max_words, settings.max_sentences)

    def split(self, text: str) -> list[tuple[str, list[str]]]:
        """Each sentence with its words, uncut."""
        return [
            (sentence, split_words(sentence, self.lowercase)) for sentence in split_sentences(text) or [""]
        ]

    def encode(self, cells: Cells) -> Arrays:
        words, lengths = [], []
        for text in cells.texts():
            sentences = [words for _, words in self.split(text)]
            cut = len(sentences) > self.max_sentences or any(len(s) > self.max_words for s in sentences)
            cells.note(
                cut,
                f"was cut to {self.max_sentences} sentences of {self.max_words} words "
                "(max_sentences and max_words of its encoder)",
            )
            ids = [self.look_up(sentence) for sentence in sentences[: self.max_sentences]]
            words.append([i for sentence in ids for i in sentence])
            lengths.append([len(sentence) for sentence in ids])
        return {"words": Ragged.from_lists(words), "lengths": Ragged.from_lists(lengths)}

    def collate(self, arrays: Arrays, rows: np.ndarray) -> dict[str, np.ndarray]:
        words, sentences = arrays["words"], arrays["lengths"]
        assert isinstance(words, Ragged) and isinstance(sentences, Ragged)
        lengths = sentences.padded(rows)
        real = np.arange(lengths.max()) < lengths[..., None]
        documents = np.zeros(real.shape, np.int32)  # [rows, sentences, words]
        documents[real] = words.values[spans(words.offsets[rows], lengths.sum(1))]
        return {"sentences": documents}
