"""Byte-level BPE training. The tokenizers library applies one, but since 1.0 it trains none."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from paceline.config.user_config import Values

MAX_SAMPLE_CHARACTERS = 20_000_000
MAX_WORD_BYTES = 1_000_000
"""Merges are learned from the most frequent distinct words up to this size, which bounds the time."""
# This is GPT-2's split into words, as far as `re` can express it, with long runs cut into pieces.
_WORD = re.compile(
    r"'(?:[stmd]|re|ve|ll)| ?[^\W\d_]{1,199}| ?\d{1,199}| ?(?:[^\s\w]|_){1,199}"
    r"|[^\S\n]{1,200}(?=\s|\Z)|[^\S\n]"
)
_NO_TOKEN = -1


def byte_alphabet() -> dict[str, int]:
    """Map characters to bytes: visible Latin-1 bytes stand for themselves, and the others start at U+0100."""
    visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != 32]
    hidden = [byte for byte in range(256) if byte not in visible]
    return {chr(byte): byte for byte in visible} | {chr(256 + i): byte for i, byte in enumerate(hidden)}


def train_byte_pairs(blocks: Iterable[str], vocabulary_size: int) -> Values:
    """Return a tokenizer for the text, in the JSON form of the tokenizers library."""
    alphabet = byte_alphabet()
    tokens, token_of_byte = list(alphabet), {byte: i for i, byte in enumerate(alphabet.values())}
    corpus = _Corpus(([token_of_byte[byte] for byte in word], n) for word, n in _count_frequent_words(blocks))
    ids = {token: i for i, token in enumerate(tokens)}
    merges: dict[tuple[str, str], None] = {}
    while len(tokens) < vocabulary_size and (pair := corpus.most_frequent_pair()):
        left, right = tokens[pair[0]], tokens[pair[1]]
        if left + right not in ids:  # two different pairs can spell the same token
            ids[left + right] = len(tokens)
            tokens.append(left + right)
        merges[left, right] = None
        corpus.merge(pair, ids[left + right])
    return {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True},
        "model": {"type": "BPE", "vocab": ids, "merges": [list(pair) for pair in merges]},
    }


def _count_frequent_words(blocks: Iterable[str]) -> Iterable[tuple[bytes, int]]:
    """Yield the bytes and the count of the most frequent words in a sample of the text."""
    counts: Counter[str] = Counter()
    characters = size = 0
    for block in blocks:
        counts.update(_WORD.findall(block))
        if (characters := characters + len(block)) > MAX_SAMPLE_CHARACTERS:
            break
    for word, count in counts.most_common():
        if (size := size + len(encoded := word.encode())) > MAX_WORD_BYTES:
            break
        yield encoded, count


class _Corpus:
    """Holds the distinct words as one linked list, so that a merge visits only its pair's positions."""

    def __init__(self, words: Iterable[tuple[list[int], int]]) -> None:
        self._tokens, self._weights = [_NO_TOKEN], [0]
        for tokens, count in words:
            self._tokens += [*tokens, _NO_TOKEN]
            self._weights += [count] * (len(tokens) + 1)
        size = len(self._tokens)
        self._previous, self._next = list(range(-1, size - 1)), list(range(1, size + 1))
        self._counts: defaultdict[tuple[int, int], int] = defaultdict(int)
        self._positions: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
        self._changed: set[tuple[int, int]] = set()
        self._heap: list[tuple[int, tuple[int, int]]] = []
        for position in range(size - 1):
            self._update_count(position, 1)

    def most_frequent_pair(self) -> tuple[int, int] | None:
        """Return the most frequent pair of neighbours, or None when no pair occurs twice."""
        for pair in self._changed:
            if self._counts[pair] > 1:
                heapq.heappush(self._heap, (-self._counts[pair], pair))
        self._changed.clear()
        while self._heap:
            negated_count, pair = heapq.heappop(self._heap)
            if self._counts[pair] == -negated_count:  # otherwise the entry is out of date
                return pair
        return None

    def merge(self, pair: tuple[int, int], merged: int) -> None:
        """Replace each occurrence of the pair with one token."""
        for position in self._positions.pop(pair):
            before, second = self._previous[position], self._next[position]
            if (self._tokens[position], self._tokens[second]) != pair:
                continue
            for start in (before, position, second):
                self._update_count(start, -1)
            self._tokens[position], self._tokens[second] = merged, _NO_TOKEN
            self._next[position] = after = self._next[second]
            self._previous[after] = position
            self._update_count(before, 1)
            self._update_count(position, 1)

    def _update_count(self, position: int, sign: int) -> None:
        """Add (`sign` 1) or remove (`sign` -1) the pair that starts at this position in the counts."""
        pair = self._tokens[position], self._tokens[self._next[position]]
        if _NO_TOKEN not in pair:
            self._counts[pair] += sign * self._weights[position]
            self._changed.add(pair)
            if sign > 0:
                self._positions[pair].append(position)
