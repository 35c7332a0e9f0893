"""Tokenizers that convert a language model's text to token ids and back."""

import codecs
import functools
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Protocol

import numpy as np

from paceline.config.user_config import Values
from paceline.data.subwords import SubwordTokenizer
from paceline.language.byte_pairs import byte_alphabet, train_byte_pairs
from paceline.language.pretrained.tokenizer import PretrainedTokenizer
from paceline.language.spelling import SpellingModel

UNKNOWN = "<unk>"
END_OF_LINE = "<eos>"
BPE_VOCABULARY = 8000


class Tokenizer(Protocol):
    kind: str
    tokens: list[str]
    """This holds the display text of each id."""
    line_end: int
    """This token is the context in which a text's first token is predicted."""
    unknown: int | None
    non_text_ids: list[int]
    """These tokens stand for no text, so they are never generated."""
    keeps_characters: bool
    charges_unknown: bool
    """If true, an unknown token's loss includes its spelling. It is false in models from before 0.3."""

    def encode(self, text: str, whole: bool = True) -> np.ndarray:
        """Return the text's ids. With `whole` false, the last line is unfinished and gets no end token."""

    def spelling_costs(self, text: str, ids: np.ndarray) -> np.ndarray:
        """Return the nats that each of the text's tokens costs beyond its id: zero, unless it is unknown."""

    def writer(self, prompt: str = "") -> Callable[[int], str]:
        """Return a function that decodes ids one at a time, as a continuation of `prompt`."""

    def to_json(self) -> str: ...


class VocabularyTokenizer:
    """A word or character tokenizer with a fixed vocabulary."""

    def __init__(self, kind: str, tokens: list[str], unknown_counts: list[int] | None) -> None:
        """`unknown_counts` counts the training text's literal `<unk>`s and its out-of-vocabulary tokens."""
        self.kind, self.tokens, self._unknown_counts = kind, tokens, unknown_counts
        self.charges_unknown = unknown_counts is not None
        self._ids = {token: i for i, token in enumerate(tokens)}
        self.line_end = self._ids[END_OF_LINE if kind == "word" else "\n"]
        self.unknown: int | None = self._ids[UNKNOWN]
        self.non_text_ids, self.keeps_characters = [self._ids[UNKNOWN]], kind != "word"

    def encode(self, text: str, whole: bool = True) -> np.ndarray:
        text_tokens = split(self.kind, text, whole)
        return np.fromiter(map(self._ids.get, text_tokens, repeat(self.unknown)), np.int32, len(text_tokens))

    def spelling_costs(self, text: str, ids: np.ndarray) -> np.ndarray:
        costs, positions = np.zeros(len(ids)), np.flatnonzero(ids == self.unknown)
        if self._unknown_counts is None or not len(positions):
            return costs
        text_tokens, (literal_count, oov_count) = split(self.kind, text), self._unknown_counts
        words = [text_tokens[position] for position in positions.tolist()]
        # A corpus with its own <unk> uses it as a word, which shares one id with out-of-vocabulary words.
        cost_of = {UNKNOWN: math.log1p(oov_count / literal_count)} if literal_count else {}
        if oov_words := list(set(words) - cost_of.keys()):
            nats = self._spelling_model.costs(oov_words) + math.log1p(literal_count / (oov_count + 1))
            cost_of.update(zip(oov_words, nats.tolist(), strict=True))
        costs[positions] = [cost_of[word] for word in words]
        return costs

    @functools.cached_property
    def _spelling_model(self) -> SpellingModel:
        """A character model of the vocabulary's words, which prices the spelling of unknown ones."""
        return SpellingModel([token for token in self.tokens if token not in (UNKNOWN, END_OF_LINE)] or [""])

    def for_corpus(self, counts: Counter[str]) -> "VocabularyTokenizer":
        """Return the same vocabulary, for a training text whose tokens have these counts."""
        oov_count = sum(count for token, count in counts.items() if token not in self._ids)
        return VocabularyTokenizer(self.kind, self.tokens, [counts[UNKNOWN], oov_count])

    def writer(self, prompt: str = "") -> Callable[[int], str]:
        after_word = bool(prompt) and not prompt[-1].isspace()

        def write_word(token: int) -> str:
            nonlocal after_word
            text = "\n" if token == self.line_end else " " * after_word + self.tokens[token]
            after_word = token != self.line_end
            return text

        return write_word if self.kind == "word" else self.tokens.__getitem__

    def to_json(self) -> str:
        stored = {"kind": self.kind, "tokens": self.tokens, "unknown_counts": self._unknown_counts}
        return json.dumps(stored, ensure_ascii=False)


class BpeTokenizer:
    """A byte-level BPE tokenizer, which has no unknown token."""

    kind = "bpe"
    unknown: int | None = None

    def __init__(self, definition: Values) -> None:
        self._definition, self._inner = definition, SubwordTokenizer(json.dumps(definition))
        self.keeps_characters = self.charges_unknown = True
        self.non_text_ids: list[int] = []
        byte_of, ids = byte_alphabet(), definition["model"]["vocab"]
        self._bytes = [bytes(map(byte_of.__getitem__, token)) for token in sorted(ids, key=ids.get)]
        self.tokens = [token_bytes.decode(errors="backslashreplace") for token_bytes in self._bytes]
        self.line_end = self._bytes.index(b"\n")

    def encode(self, text: str, whole: bool = True) -> np.ndarray:
        return np.array([i for ids in self._inner.encode(_split_lines(text)) for i in ids], np.int32)

    def spelling_costs(self, text: str, ids: np.ndarray) -> np.ndarray:
        return np.zeros(len(ids))

    def writer(self, prompt: str = "") -> Callable[[int], str]:
        # A token may end inside a character.
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        return lambda token: decoder.decode(self._bytes[token])

    def to_json(self) -> str:
        return json.dumps({"kind": self.kind, "tokenizer": self._definition}, ensure_ascii=False)


def fit_tokenizer(kind: str, blocks: Iterable[str], vocabulary: int | None, min_count: int) -> Tokenizer:
    """Fit a word, character or BPE tokenizer, with at most `vocabulary` tokens."""
    if kind == "bpe":
        return BpeTokenizer(train_byte_pairs(blocks, vocabulary or BPE_VOCABULARY))
    counts = count_text_tokens(kind, blocks)
    required = {END_OF_LINE if kind == "word" else "\n", UNKNOWN}

    def by_count(token: str) -> tuple[int, str]:
        return -counts[token], token

    frequent = sorted((t for t, n in counts.items() if n >= min_count and t not in required), key=by_count)
    kept = frequent[: vocabulary - len(required)] if vocabulary else frequent
    return VocabularyTokenizer(kind, sorted([*kept, *required], key=by_count), None).for_corpus(counts)


def count_text_tokens(kind: str, blocks: Iterable[str]) -> Counter[str]:
    """Count the words or the characters of a text."""
    counts: Counter[str] = Counter()
    for block in blocks:
        counts.update(split(kind, block))
    return counts


def load_tokenizer(content: str | bytes) -> Tokenizer:
    """Rebuild a tokenizer from the output of its `to_json`."""
    stored = json.loads(content)
    if stored["kind"] == "pretrained":
        return PretrainedTokenizer(stored)
    if stored["kind"] == "bpe":
        return BpeTokenizer(stored["tokenizer"])
    return VocabularyTokenizer(stored["kind"], stored["tokens"], stored.get("unknown_counts"))


def split(kind: str, text: str, whole: bool = True) -> list[str] | str:
    """Split a text into characters, or into words with a token for each line end."""
    if kind == "char":
        return text
    if whole and text and not text.endswith("\n"):
        text += "\n"
    return text.replace("\n", f" {END_OF_LINE} ").split()


def _split_lines(text: str) -> list[str]:
    """Split a text into lines and newlines, so that ids do not depend on where a file is cut into blocks."""
    return re.findall(r"[^\n]+|\n", text)
