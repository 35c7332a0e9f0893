"""Split text of any script into words and sentences."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

from paceline.data.cells.hashing import digest

# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces, so each character is a word.
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
)
# `\w` leaves out combining marks, and would cut Indic, Arabic and Hebrew words at each vowel.
_COMBINING_MARKS = (
    "\u0300-\u036f\u0483-\u0489\u0591-\u05c7\u0610-\u061a\u064b-\u065f\u0670"
    "\u0900-\u0963\u0966-\u0dff\u200c\u200d"
)
LETTER = rf"(?:[^\W{UNSPACED}]|[{_COMBINING_MARKS}])"
_ASCII_WORD = re.compile(r"\w+|\S")
_WORD = re.compile(rf"{LETTER}+|\S")
_SENTENCE_END = re.compile(
    r"(?<=[.!?…؟۔।॥։።])\s+|(?<=[.!?…][\"'”’»)])\s+|(?<=[。！？])(?![。！？」』”）])|(?<=[。！？][」』”）])|\n+"
)
_ABBREVIATION = re.compile(r"(?:^|[\s.(])(?:[^\W\d_]|Mr|Mrs|Ms|Dr|Prof|St|Sr|Sra|Jr|Nr|No|vs|bzw|Mme)\.$")
# Characters without width would split a word. Stored vocabularies depend on this list.
_INVISIBLE = "\N{ZERO WIDTH SPACE}\N{SOFT HYPHEN}\N{ZERO WIDTH NO-BREAK SPACE}"
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"", _INVISIBLE)

UNKNOWN = 1
RESERVED = ["<pad>", "<unk>"]
# A word is hashed once and then cached, within limits that bound a server's memory.
_MAX_CACHED_WORDS, _MAX_CACHED_LENGTH = 100_000, 30


def split_words(text: str, lowercase: bool) -> list[str]:
    """Split text into words and single punctuation marks."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower() if lowercase else text)
    text = unicodedata.normalize("NFKC", text).translate(_STRAIGHT_QUOTES)
    text = text.lower() if lowercase else text
    return [word for run in text.split() for word in (_ASCII_WORD if run.isascii() else _WORD).findall(run)]


def split_sentences(text: str) -> list[str]:
    """Split text at line breaks and at sentence-ending punctuation, except after an abbreviation."""
    sentences: list[str] = []
    start = 0
    for end in _SENTENCE_END.finditer(text):
        if "\n" in end[0] or not _ABBREVIATION.search(text[max(start, end.start() - 7) : end.start()]):
            sentences.append(text[start : end.start()])
            start = end.end()
    return [sentence.strip() for sentence in (*sentences, text[start:]) if sentence.strip()]


def frequent_words(rows: Iterable[Iterable[str]], limit: int, min_count: int) -> list[str]:
    return most_frequent(Counter(chain.from_iterable(rows)), limit, min_count)


def most_frequent(counts: Counter[str], limit: int, min_count: int) -> list[str]:
    """Return up to `limit` values that occur `min_count` times or more, by count and then alphabetically."""
    return sorted((w for w, n in counts.items() if n >= min_count), key=lambda w: (-counts[w], w))[:limit]


def hash_word(word: str) -> str:
    """Return the hash that a vocabulary stores for a word. Hashes and reserved words are left unchanged."""
    return word if len(word) > 1 and word[0] == "<" else f"<{digest(word).hex()}>"


class WordIds(dict[str, int]):
    """The id of each word in a vocabulary that holds words or their hashes. Any other word gets `UNKNOWN`."""

    def __init__(self, vocabulary: Sequence[str]) -> None:
        super().__init__({word: i for i, word in enumerate(vocabulary)})
        self._max_size = len(vocabulary) + _MAX_CACHED_WORDS

    def __missing__(self, word: str) -> int:
        word_id = self.get(hash_word(word), UNKNOWN)
        if len(self) < self._max_size and len(word) <= _MAX_CACHED_LENGTH:
            self[word] = word_id
        return word_id
