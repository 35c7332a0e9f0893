"""The cost, in nats, of the text that tokens leave out: unknown words, and the white space between words.

Without it, a model would score better the fewer words it knew.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from paceline.language.kneser_ney import KneserNey

NATS_PER_RAW_BYTE = math.log(256)
_ORDER = 4
_END = 256
_GAPS = tuple(
    re.compile(pattern, re.MULTILINE)
    for pattern in (r"^[^\S\n]*(?=.|\n)", r"(?<=\S)[^\S\n]+(?=\S)", r"(?<=\S)[^\S\n]*$")
)
"""These match white space at the start of a line, between its words and at its end."""


class SpellingModel:
    """A probability distribution over all strings: a byte n-gram model of the vocabulary's spellings."""

    def __init__(self, vocabulary: Sequence[str]) -> None:
        self._ngrams = KneserNey.fit(_encode_padded(vocabulary)[0], _END + 1, _ORDER)

    def costs(self, words: Sequence[str]) -> np.ndarray:
        """Return the negative log-probability of each word's bytes and its end."""
        symbols, starts, lengths = _encode_padded(words)
        nats = -np.log(self._ngrams.probabilities(symbols)[0])
        bounds = np.stack([starts - 1, starts + lengths], axis=1).ravel()
        return np.add.reduceat(nats, bounds)[::2]


def whitespace_cost(text: str) -> float:
    """Return the cost of restoring the white space around words, which is zero where it never varies.

    Each gap is coded by its frequency in the text, and every kind of gap but the usual one is spelt once.
    """
    nats = 0.0
    for pattern in _GAPS:
        counts = Counter(pattern.findall(text))
        total = counts.total()
        nats += sum(count * math.log(total / count) for count in counts.values())
        nats += sum(NATS_PER_RAW_BYTE * len(gap.encode()) for gap, _ in counts.most_common()[1:])
    return nats


def _encode_padded(words: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the bytes, and the start and length of each word. Padding keeps the words independent."""
    encoded = [word.encode(errors="surrogatepass") for word in words]
    lengths = np.array([len(word) for word in encoded])
    padding = (_ORDER - 1) * np.arange(1, len(words) + 1)
    symbols = np.full(lengths.sum() + padding[-1] + _ORDER - 1, _END)
    symbols[np.arange(lengths.sum()) + padding.repeat(lengths)] = np.frombuffer(b"".join(encoded), np.uint8)
    return symbols, lengths.cumsum() - lengths + padding, lengths
