"""Text as sentences of word ids, and which of them an encoder attended to."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from paceline.config.encoders import Hierarchical
from paceline.data.cache import Arrays
from paceline.data.cells.words import RESERVED, frequent_words, split_sentences, split_words
from paceline.data.ragged import Ragged, spans
from paceline.rows.columns.base import Batching, Dense, Probe
from paceline.rows.columns.inputs.words import Words
from paceline.rows.columns.row_chunk import Cells

KEY_SENTENCES, KEY_WORDS = 3, 8

_Weighed = tuple[str, float, list[tuple[str, float]]]
"""A sentence, its weight, and its words with theirs."""


@dataclass
class Sentences(Words):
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
        vocabulary = RESERVED + frequent_words(rows, settings.vocabulary, settings.min_count)
        return Sentences(vocabulary, lowercase, settings.max_words, settings.max_sentences).hashed()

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

    def collate(self, arrays: Arrays, rows: np.ndarray) -> Dense:
        words, sentences = arrays["words"], arrays["lengths"]
        assert isinstance(words, Ragged) and isinstance(sentences, Ragged)
        lengths = sentences.padded(rows)
        real = np.arange(lengths.max()) < lengths[..., None]
        documents = np.zeros(real.shape, np.int32)  # [rows, sentences, words]
        documents[real] = words.values[spans(words.offsets[rows], lengths.sum(1))]
        return {"sentences": documents}

    def probe(self, probe: Probe) -> Dense:
        real = Probe(probe.random, probe.rows, 1 + probe.length // 2).ids(1, 2)
        words = Probe(probe.random, real.size, probe.length).ids(1, len(self.vocabulary))
        return {"sentences": words.reshape(*real.shape, -1) * real[..., None]}

    def scoring_rows(self) -> int:
        return 32

    def reason_parts(self, settings: Any) -> tuple[str, ...]:
        return ("sentences", "words") if settings.encoder.pooling == "attention" else ()

    def reasons(self, cells: Cells, outputs: Dense) -> list[dict[str, str]]:
        rows = zip(cells.texts(), outputs["sentence_attention"], outputs["word_attention"], strict=True)
        return [self._heaviest(self._weighed(*row)) for row in rows]

    def attention(self, cells: Cells, outputs: Dense) -> list[Any] | None:
        if "word_attention" not in outputs:
            return None
        weighed = self._weighed(
            cells.texts()[0], outputs["sentence_attention"][0], outputs["word_attention"][0]
        )
        return [[float(share), [(word, float(w)) for word, w in words]] for _, share, words in weighed]

    def _weighed(self, text: str, shares: np.ndarray, weights: np.ndarray) -> list[_Weighed]:
        return [
            (sentence, share, list(zip(words, own, strict=False)))
            for (sentence, words), share, own in zip(self.split(text), shares, weights, strict=False)
        ]

    @staticmethod
    def _heaviest(weighed: list[_Weighed]) -> dict[str, str]:
        """A word's weight is its own times its sentence's."""
        words: dict[str, float] = {}
        for _, share, own in weighed:
            for word, weight in own:
                if word[0].isalnum():
                    words[word] = words.get(word, 0.0) + float(share * weight)

        def listed(pairs: list[tuple[str, float]], count: int) -> str:
            heaviest = sorted(pairs, key=lambda pair: -pair[1])[:count]
            return " | ".join(f"{item} ({weight:.2f})" for item, weight in heaviest)

        sentences = [(sentence, float(share)) for sentence, share, _ in weighed]
        return {
            "sentences": listed(sentences, KEY_SENTENCES),
            "words": listed(list(words.items()), KEY_WORDS),
        }
