"""The target of a text head with an LSTM decoder, and the source text that it may copy words from.

A word's slot is its index in the extended vocabulary: its id if the head can generate it, or else the number
of such words plus its first position in the source.
"""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from paceline.config.heads import LSTM_KEYS, TextHead
from paceline.config.schema import Config
from paceline.config.user_config import UserConfig, Values, shell_override, to_dotted_key
from paceline.data.cache import Arrays
from paceline.data.cells.words import LETTER, RESERVED, UNKNOWN, UNSPACED, frequent_words
from paceline.data.ragged import Ragged
from paceline.errors import PacelineError, quote_all
from paceline.rows.columns.base import ColumnSample, Dense, Probe
from paceline.rows.columns.head_base import Decision, HeadCalibration, HeadKind
from paceline.rows.columns.heads.text_base import TextLabels, often_repeat_words
from paceline.rows.columns.heads.text_pretrained import PretrainedTextLabels
from paceline.rows.columns.inputs.pretrained_defaults import decoder_for
from paceline.rows.columns.row_chunk import Cells
from paceline.rows.columns.summary import DataSummary

END = 2
MAX_SOURCE_VOCABULARY = 30_000
_WORD = re.compile(rf"[$£€#@]?{LETTER}+(?:[-'’./&_:,@]{LETTER}+)*%?|\S")
_QUOTES = ("'", '"')
_QUOTED = re.compile(r"""(?<!\S)(['"]) (.+?) \1(?!\w)""")
_NO_SPACE = re.compile(
    rf" (?=[.,;:!?)\]}}。，、！？])|(?<=[(\[{{。，、！？]) |(?<=[{UNSPACED}]) (?=[{UNSPACED}])"
)


@dataclass
class LstmTextLabels(TextLabels):
    """The codec of a text target for an LSTM decoder with a copy mechanism."""

    kind = "titles"
    padding: ClassVar = {"written": END}
    free_axes: ClassVar = {part: [part] for part in ("source", "labels", "written")} | {"slots": ["source"]}
    source: str
    vocabulary: list[str]
    """The lower-case words: first those that can be generated, then those that only sources have."""
    spellings: list[str]
    """The usual spelling of each word that can be written."""
    source_words: int
    """The most words that are read from the source."""
    max_words: int
    capitalized: bool
    repeats: bool
    """Whether a word may occur more than once in a generated text."""
    typical_words: float
    """The mean length of a training label, with its end token."""
    longest: int
    """The limit on the length of a generated text, in words."""
    stutters: bool = True
    """Whether a word may follow itself, and a pair of words come again, where words may repeat at all."""

    @staticmethod
    def fit(head: TextHead, sample: ColumnSample) -> "LstmTextLabels":
        cells = sample.cells
        assert cells.neighbour and head.source
        labels = [words[: head.max_words] for text in cells.texts() if (words := _tokenize(text))]
        lowered = [[word.lower() for word in words] for words in labels]
        writable = [*RESERVED, "<end>", *frequent_words(lowered, head.vocabulary, head.min_count)]
        source_texts = cells.neighbour(head.source).texts()
        sources = (map(str.lower, _tokenize(text, head.source_words)) for text in source_texts)
        taken = set(writable)
        readable = [word for word in frequent_words(sources, MAX_SOURCE_VOCABULARY, 3) if word not in taken]
        # A first word's capital says little about how the word is spelled elsewhere.
        counts = Counter(word for words in labels for word in words[1:])
        by_count = sorted({word for words in labels for word in words}, key=lambda word: (counts[word], word))
        usual_spellings = {word.lower(): word for word in by_count}
        capitalized = sum(words[0][0].islower() for words in labels) < 0.05 * len(labels)
        # Quotes come in pairs, which is no reason to let every word repeat.
        unquoted = ([word for word in words if word not in _QUOTES] for words in lowered)
        often_repeats = sum(len(set(words)) < len(words) for words in unquoted) > 0.05 * len(labels)
        spellings = [usual_spellings.get(word, word) for word in writable]
        repeats = often_repeats if head.repeats is None else head.repeats
        lengths = [len(words) for words in labels] or [1]
        return LstmTextLabels(
            source=head.source,
            vocabulary=writable + readable,
            spellings=spellings,
            source_words=head.source_words,
            max_words=head.max_words,
            capitalized=capitalized,
            repeats=repeats,
            typical_words=float(np.mean(lengths)) + 1,
            longest=max(lengths) + 2,
            stutters=often_repeat_words(lowered),
        )

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {word: i for i, word in enumerate(self.vocabulary)}

    def encode_context(self, neighbour: Callable[[str], Cells]) -> Arrays:
        cells = neighbour(self.source)
        rows = [_tokenize(text, self.source_words) or [RESERVED[UNKNOWN]] for text in cells.texts()]
        ids = [[self._ids.get(word.lower(), UNKNOWN) for word in words] for words in rows]
        return {
            "source": Ragged.from_lists(ids),
            "slots": Ragged.from_lists([self._to_slots(words, words) for words in rows]),
            "source_text": Ragged.from_texts([" ".join(words) for words in rows]),
        }

    def encode(self, cells: Cells) -> Arrays:
        assert cells.neighbour
        texts, rows = cells.texts(), []
        warning = f"was cut to {self.max_words} words (max_words of its head)"
        for text, source in zip(texts, cells.neighbour(self.source).texts(), strict=True):
            words = _tokenize(text)
            cells.note(len(words) > self.max_words, warning)
            slots = self._to_slots(words[: self.max_words], _tokenize(source, self.source_words))
            rows.append([*slots, END] if words else [])
        return {"labels": Ragged.from_lists(rows), "label_text": Ragged.from_texts(texts)}

    def probe(self, probe: Probe) -> Dense:
        source, writable = probe.ids(END, len(self.vocabulary)), len(self.spellings)
        slots = np.where(source < writable, source, writable + np.arange(probe.length))
        labels = Probe(probe.random, probe.rows, 2 * probe.length - 1).ids(END, writable + 1)
        return {"source": source, "slots": slots, "labels": labels}

    def decide(self, generated: np.ndarray, batch: Dense, calibration: HeadCalibration) -> Decision:
        texts = []
        for row, source in zip(generated.tolist(), batch["source_text"], strict=True):
            words = self.spellings + source.split(" ")
            written = row[: row.index(END)] if END in row else row
            text = _joined([words[slot] for slot in written])
            texts.append(text[:1].upper() + text[1:] if self.capitalized else text)
        return Decision(np.array(texts, object))

    def _to_slots(self, words: list[str], source: list[str]) -> list[int]:
        """Return each word's vocabulary id, or else the slot that copies it from `source`, or `UNKNOWN`."""
        writable = len(self.spellings)
        first_positions = {word.lower(): writable + i for i, word in reversed(list(enumerate(source)))}
        ids = (self._ids.get(word.lower(), writable) for word in words)
        return [
            i if i < writable else first_positions.get(w.lower(), UNKNOWN)
            for w, i in zip(words, ids, strict=True)
        ]


def _joined(words: list[str]) -> str:
    """Join words with the usual spacing around punctuation, and drop any unpaired quote mark."""
    kept = [word for word in words if word not in _QUOTES or words.count(word) > 1]
    return _QUOTED.sub(r"\1\2\1", _NO_SPACE.sub("", " ".join(kept)))


def _tokenize(text: str, limit: int | None = None) -> list[str]:
    """Split a text into words and punctuation marks, keeping at most `limit`."""
    text = text if limit is None else text[: 40 * limit]
    return _WORD.findall(unicodedata.normalize("NFC", text))[:limit]


def _choose_defaults(summary: DataSummary, name: str) -> Values:
    """Return a text head's default settings, or raise an error if its source is not a text input."""
    texts = summary.texts
    if (source := summary.source_of(name)) not in texts:
        as_category = shell_override(("heads", name, "type"), "category")
        choice = f"Choose from {quote_all(texts)}." if texts else f"Add one, or set {as_category}."
        raise PacelineError(
            f'{summary.user_config.place(("heads", name, "source"))}: text head "{name}" needs a text input '
            f"as its source. {choice}"
        )
    if decoder_for(summary, name) == "lstm":
        return {"source": source}
    words, beams = max(30, round(summary.column(name).mean_length / 3)), summary.preset.seq2seq_beams
    return {"source": source, "decoder": "pretrained", "beams": beams, "max_words": words}


def _check(config: Config, user_config: UserConfig, name: str) -> None:
    """Raise if a pretrained decoder lacks its encoder, or is given settings that only an LSTM has."""
    head = config.heads[name]
    assert isinstance(head, TextHead) and head.source
    if head.decoder != "pretrained":
        return
    if config.inputs[head.source].encoder.type != "pretrained":  # type: ignore[union-attr]
        raise PacelineError(
            f"{user_config.place(('heads', name, 'decoder'))}: that decoder belongs to a pretrained encoder, "
            f'and "{head.source}" has none. Add --pretrained.'
        )
    for setting_name in LSTM_KEYS:
        if getattr(head, setting_name) != getattr(TextHead(), setting_name):
            key = ("heads", name, setting_name)
            raise PacelineError(
                f"{user_config.place(key)}: {to_dotted_key(key)} has no effect on a pretrained decoder. "
                "Leave it out."
            )


def _fit(head: TextHead, sample: ColumnSample) -> TextLabels:
    """Fit the decoder's codec. `check` fits no inputs, so it has no tokenizer and gets the LSTM's codec."""
    codec = PretrainedTextLabels if head.decoder == "pretrained" and sample.inputs else LstmTextLabels
    return codec.fit(head, sample)


KIND = HeadKind(LstmTextLabels, _fit, defaults=_choose_defaults, check=_check, is_blended=False)
