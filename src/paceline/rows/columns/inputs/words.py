"""Encodes text as word ids, in one sequence or sentence by sentence."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np

from paceline.config.encoders import Hierarchical, Lstm
from paceline.data.cache import Arrays
from paceline.data.cells.labels import normalize_list_cells
from paceline.data.cells.words import (
    RESERVED,
    UNKNOWN,
    WordIds,
    hash_word,
    most_frequent,
    split_sentences,
    split_words,
)
from paceline.data.privacy import MIN_SHARED_ROWS
from paceline.data.ragged import Ragged, concatenate_ranges
from paceline.rows.columns.base import Dense, Probe
from paceline.rows.columns.input_base import Batching, Input
from paceline.rows.columns.row_chunk import Cells

KEY_SENTENCES, KEY_WORDS = 3, 8

_WeightedSentence = tuple[str, float, list[tuple[str, float]]]
"""A sentence, its attention weight, and its words with theirs."""


def _fit_vocabulary(rows: Iterable[list[str]], settings: Lstm | Hierarchical) -> tuple[list[str], int]:
    """Return the words by frequency, and how many of the first are not rare."""
    counts = Counter(chain.from_iterable(rows))
    words = most_frequent(counts, settings.vocabulary, settings.min_count)
    return RESERVED + words, len(RESERVED) + sum(counts[word] >= MIN_SHARED_ROWS for word in words)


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
    common_words: int | None = field(default=None, kw_only=True)
    """The words with lower ids than this are not rare."""

    @staticmethod
    def fit(cells: Cells, settings: Lstm, lowercase: bool) -> "Words":
        rows = (split_words(text, lowercase) for text in normalize_list_cells(cells.texts()))
        vocabulary, common = _fit_vocabulary((words[: settings.max_words] for words in rows), settings)
        return Words(vocabulary, lowercase, settings.max_words, json_lists=True, common_words=common).hashed()

    def knows_a_word(self, text: str) -> bool:
        ids = (self._ids[word] for word in split_words(text, self.lowercase) if word.isalnum())
        return self.common_words is None or any(len(RESERVED) <= i < self.common_words for i in ids)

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


@dataclass
class Sentences(Words):
    """The codec that turns a document into word ids by sentence, for the hierarchical encoder."""

    kind = "sentences"
    batching = Batching.MIXED  # its encoder groups the sentences of a batch by length itself
    free_axes: ClassVar = {
        "sentences": ["sentences", "words"],
        "sentence_attention": ["sentences"],
        "word_attention": ["sentences", "words"],
    }
    max_sentences: int

    @staticmethod
    def fit_documents(cells: Cells, settings: Hierarchical, lowercase: bool) -> "Sentences":
        rows = (split_words(text, lowercase) for text in cells.texts())
        vocabulary, common = _fit_vocabulary(rows, settings)
        limits = settings.max_words, settings.max_sentences
        return Sentences(vocabulary, lowercase, *limits, common_words=common).hashed()

    def split(self, text: str) -> list[tuple[str, list[str]]]:
        """Return each sentence with its words, without truncation."""
        sentences = split_sentences(text) or [""]
        return [(sentence, split_words(sentence, self.lowercase)) for sentence in sentences]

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

    def collate(self, arrays: Arrays, rows: np.ndarray) -> Dense:
        words, sentences = arrays["words"], arrays["lengths"]
        assert isinstance(words, Ragged) and isinstance(sentences, Ragged)
        lengths = sentences.padded(rows)
        mask = np.arange(lengths.max()) < lengths[..., None]
        documents = np.zeros(mask.shape, np.int32)  # [rows, sentences, words]
        documents[mask] = words.values[concatenate_ranges(words.offsets[rows], lengths.sum(1))]
        return {"sentences": documents}

    def probe(self, probe: Probe) -> Dense:
        mask = Probe(probe.random, probe.rows, 1 + probe.length // 2).ids(1, 2)
        words = Probe(probe.random, mask.size, probe.length).ids(1, len(self.vocabulary))
        return {"sentences": words.reshape(*mask.shape, -1) * mask[..., None]}

    def scoring_rows(self) -> int:
        return 32

    def explanation_columns(self, settings: Any) -> tuple[str, ...]:
        return ("sentences", "words") if settings.encoder.pooling == "attention" else ()

    def reasons(self, cells: Cells, outputs: Dense) -> list[dict[str, str]]:
        rows = enumerate(cells.texts())
        return [self._format_most_attended(self._attach_weights(text, outputs, row)) for row, text in rows]

    def attention(self, cells: Cells, outputs: Dense) -> list[Any] | None:
        if "word_attention" not in outputs:
            return None
        return [[weight, words] for _, weight, words in self._attach_weights(cells.texts()[0], outputs, 0)]

    def _attach_weights(self, text: str, outputs: Dense, row: int) -> list[_WeightedSentence]:
        """Pair a row's sentences and words with their attention weights."""
        weights = outputs["sentence_attention"][row], outputs["word_attention"][row]
        return [
            (sentence, float(weight), list(zip(words, word_weights.tolist(), strict=False)))
            for (sentence, words), weight, word_weights in zip(self.split(text), *weights, strict=False)
        ]

    @staticmethod
    def _format_most_attended(weighted_sentences: list[_WeightedSentence]) -> dict[str, str]:
        """Format the top sentences and words. A word's weight is multiplied by its sentence's."""
        words: dict[str, float] = defaultdict(float)
        for _, sentence_weight, word_weights in weighted_sentences:
            for word, weight in word_weights:
                if word[0].isalnum():
                    words[word] += sentence_weight * weight

        def format_top(pairs: Iterable[tuple[str, float]], count: int) -> str:
            top = sorted(pairs, key=lambda pair: -pair[1])[:count]
            return " | ".join(f"{item} ({weight:.2f})" for item, weight in top)

        sentences = format_top((sentence[:2] for sentence in weighted_sentences), KEY_SENTENCES)
        return {"sentences": sentences, "words": format_top(words.items(), KEY_WORDS)}
