"""The target of a pretrained decoder, in that model's tokens. Ids are shifted up by one, and 0 is padding."""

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
from paceline.rows.columns.base import ColumnSample, Dense
from paceline.rows.columns.head_base import Decision, HeadCalibration
from paceline.rows.columns.heads.text_base import TextLabels, often_repeat_words
from paceline.rows.columns.row_chunk import Cells

BASELINE_CHARACTERS = 1000
TOKENS_A_WORD = 4
"""The most tokens for each allowed word, so that a label in a script without spaces is truncated too."""
UNWRITABLE_SHARE = 0.02
INVERSE_TEMPERATURE = 2.0
_REPEATED_WORDS = re.compile(r"(?<!\S)(\w+(?: \w+)?)(?: \1(?![\w'’-]))+", re.IGNORECASE)


@dataclass
class PretrainedTextLabels(TextLabels):
    """The codec of a text target for a pretrained decoder."""

    kind = "generated"
    source: str
    tokenizer: str
    end: int
    """The model's end-of-sequence id, without the shift."""
    max_words: int
    stutters: bool
    """Whether training labels often repeat a word at once. If not, repetition is suppressed."""
    typical_tokens: float = 1.0
    shortest: int = 1
    """With `longest`, this bounds the number of tokens that are generated."""
    longest: int = 1

    @staticmethod
    def fit(head: TextHead, sample: ColumnSample) -> "PretrainedTextLabels":
        assert head.source
        subwords, architecture = sample.inputs[head.source][:2]
        if not isinstance(end := architecture.settings.get("eos_token_id"), int):
            raise PacelineError(
                f'The model that reads "{head.source}" names no eos_token_id. Choose another.'
            )
        texts = [text for text in sample.cells.evenly_spaced(5000).texts() if text.strip()]
        stutters = often_repeat_words([text.lower().split() for text in texts])
        codec = PretrainedTextLabels(head.source, subwords.tokenizer, end, head.max_words, stutters)
        rows = codec._tokenized(texts) or [[end]]
        lengths, suppressed = [len(row) for row in rows], set(codec._find_suppressed_ids())
        if sum(i in suppressed for row in rows for i in row) > UNWRITABLE_SHARE * sum(lengths):
            notices.warn(
                f'The pretrained model lacks many of the characters in "{sample.cells.name}", and cannot '
                "write them. Name one that knows this script."
            )
        codec.typical_tokens, codec.longest = float(np.mean(lengths)), max(lengths) + 2
        codec.shortest = max(1, int(np.quantile(lengths, 0.02)) - 1)
        return codec

    @functools.cached_property
    def inner(self) -> SubwordTokenizer:
        """The tokenizer, loaded from its stored JSON."""
        return SubwordTokenizer(self.tokenizer)

    def decoding(self, beams: int) -> Values:
        """Return the arguments for a `GenerationConfig` of transformers."""
        return {
            "num_beams": beams,
            "do_sample": False,
            "eos_token_id": self.end,
            "min_new_tokens": self.shortest,
            "max_new_tokens": self.longest,
            "no_repeat_ngram_size": 0 if self.stutters else 3,
            "suppress_tokens": self._find_suppressed_ids() or None,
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

    def decide(self, generated: np.ndarray, batch: Dense, calibration: HeadCalibration) -> Decision:
        return Decision(np.array(self._texts(generated), object))

    def select_consensus_beam(self, beams: np.ndarray, losses: np.ndarray) -> int:
        """Return the index of the beam with the best probability-weighted ROUGE-1 against a row's beams.

        This is minimum Bayes risk decoding, which is right more often than the likeliest beam. A model that
        is sure of that beam still keeps it.
        """
        texts = self._texts(beams)
        overlaps = np.array([[rouge(text, other)[0] for other in texts] for text in texts])
        return int((overlaps @ np.exp(-INVERSE_TEMPERATURE * losses)).argmax())

    def _texts(self, written: np.ndarray) -> list[str]:
        """Decode rows of generated ids to strings."""
        rows = [[i - 1 for i in row if i] for row in written.tolist()]
        ended = [row[: row.index(self.end)] if self.end in row else row for row in rows]
        texts = [" ".join(text.split()) for text in self.inner.decode(ended)]
        # Beam search blocks repeated tokens, but a word may be several tokens.
        return texts if self.stutters else [_REPEATED_WORDS.sub(r"\1", text) for text in texts]

    def _tokenized(self, texts: list[str]) -> list[list[int]]:
        """Return each text's token ids, with the end token. An empty label has no tokens."""
        cut = [" ".join(text.split(None, self.max_words)[: self.max_words]) for text in texts]
        before, _, after = self.inner.template()
        rows = ((before + ids + after)[: TOKENS_A_WORD * self.max_words] for ids in self.inner.encode(cut))
        return [
            row + [self.end] * (row[-1:] != [self.end]) if text else []
            for text, row in zip(cut, rows, strict=True)
        ]

    def _find_suppressed_ids(self) -> list[int]:
        """Return the ids of the special tokens that stand for no text, such as the unknown token."""
        before, _, after = self.inner.template()
        return [i for i in self.inner.special_ids if i not in {self.end, *before, *after}]
