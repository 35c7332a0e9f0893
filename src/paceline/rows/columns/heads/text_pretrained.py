"""The column that a pretrained decoder writes, in its own tokens. Ids are one higher, and 0 is padding."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from paceline import notices
from paceline.config.heads import TextHead
from paceline.config.user_config import Values
from paceline.data.cache import Arrays
from paceline.data.ragged import Ragged
from paceline.data.subwords import SubwordTokenizer
from paceline.errors import PacelineError
from paceline.metrics.texts import rouge
from paceline.rows.columns.base import Adjustment, Decision, Dense, Observed
from paceline.rows.columns.heads.text_base import Writing, stutter
from paceline.rows.columns.row_chunk import Cells

BASELINE_CHARACTERS = 1000
TOKENS_A_WORD = 4
"""A label that has more, as in a script without spaces, is cut all the same."""
UNWRITABLE_SHARE = 0.02
SHARPNESS = 2.0
_ECHO = re.compile(r"(?<!\S)(\w+(?: \w+)?)(?: \1(?![\w'’-]))+", re.IGNORECASE)


@dataclass
class Generated(Writing):
    kind = "generated"
    source: str
    tokenizer: str
    end: int
    """The model's own id for the end of a text."""
    max_words: int
    stutters: bool
    typical_tokens: float = 1.0
    shortest: int = 1
    longest: int = 1

    @staticmethod
    def fit(head: TextHead, seen: Observed) -> "Generated":
        assert head.source
        subwords, architecture = seen.inputs[head.source][:2]
        if not isinstance(end := architecture.settings.get("eos_token_id"), int):
            raise PacelineError(
                f'The model that reads "{head.source}" names no eos_token_id. Choose another.'
            )
        texts = [text for text in seen.cells.spread(5000).texts() if text.strip()]
        stutters = stutter([text.lower().split() for text in texts])
        codec = Generated(head.source, subwords.tokenizer, end, head.max_words, stutters)
        rows = codec._tokenized(texts) or [[end]]
        lengths, marks = [len(row) for row in rows], set(codec._marks())
        if sum(i in marks for row in rows for i in row) > UNWRITABLE_SHARE * sum(lengths):
            notices.warn(
                f'The pretrained model lacks many of the characters in "{seen.cells.name}", and cannot write '
                "them. Name one that knows this script."
            )
        codec.typical_tokens, codec.longest = float(np.mean(lengths)), max(lengths) + 2
        codec.shortest = max(1, int(np.quantile(lengths, 0.02)) - 1)
        return codec

    @functools.cached_property
    def inner(self) -> SubwordTokenizer:
        return SubwordTokenizer(self.tokenizer)

    def decoding(self, beams: int) -> Values:
        """As a `GenerationConfig` of transformers takes it."""
        return {
            "num_beams": beams,
            "do_sample": False,
            "eos_token_id": self.end,
            "min_new_tokens": self.shortest,
            "max_new_tokens": self.longest,
            "no_repeat_ngram_size": 0 if self.stutters else 3,
            "suppress_tokens": self._marks() or None,
        } | ({"early_stopping": True} if beams > 1 else {})

    def encode_context(self, neighbour: Callable[[str], Cells]) -> Arrays:
        openings = [text[:BASELINE_CHARACTERS] for text in neighbour(self.source).texts()]
        return {"source_text": Ragged.from_texts(openings)}

    def encode(self, cells: Cells) -> Arrays:
        texts = cells.texts()
        cut = sum(len(text.split(None, self.max_words)) > self.max_words for text in texts)
        cells.note(cut, f"was cut to {self.max_words} words (max_words of its head)")
        labels = [[i + 1 for i in row] for row in self._tokenized(texts)]
        return {"labels": Ragged.from_lists(labels), "label_text": Ragged.from_texts(texts)}

    def decide(self, scores: np.ndarray, batch: Dense, adjustment: Adjustment) -> Decision:
        return Decision(np.array(self._texts(scores), object))

    def most_agreed(self, beams: np.ndarray, surprises: np.ndarray) -> int:
        """Of one row's beams, that with the best ROUGE-1 against the others, which count by their chances.

        It is right more often than the likeliest. A model that is sure of that one still keeps it.
        """
        texts = self._texts(beams)
        overlaps = np.array([[rouge(text, other)[0] for other in texts] for text in texts])
        return int((overlaps @ np.exp(-SHARPNESS * surprises)).argmax())

    def _texts(self, written: np.ndarray) -> list[str]:
        rows = [[i - 1 for i in row if i] for row in written.tolist()]
        ended = [row[: row.index(self.end)] if self.end in row else row for row in rows]
        texts = [" ".join(text.split()) for text in self.inner.decode(ended)]
        # A search sees tokens, and a word may be several.
        return texts if self.stutters else [_ECHO.sub(r"\1", text) for text in texts]

    def _tokenized(self, texts: list[str]) -> list[list[int]]:
        """Each with its end. An empty label has nothing."""
        cut = [" ".join(text.split(None, self.max_words)[: self.max_words]) for text in texts]
        before, _, after = self.inner.template()
        rows = ((before + ids + after)[: TOKENS_A_WORD * self.max_words] for ids in self.inner.encode(cut))
        return [
            row + [self.end] * (row[-1:] != [self.end]) if text else []
            for text, row in zip(cut, rows, strict=True)
        ]

    def _marks(self) -> list[int]:
        """The special tokens that stand for no text, such as the unknown one."""
        before, _, after = self.inner.template()
        return [i for i in self.inner.special_ids if i not in {self.end, *before, *after}]
