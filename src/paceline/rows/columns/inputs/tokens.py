"""Encodes a text token by token for tagging, and cuts long texts into overlapping windows."""

import functools
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import ClassVar

import numpy as np

from paceline.config.encoders import Tagger
from paceline.data.cache import Arrays
from paceline.data.cells import arrow
from paceline.data.cells.hashing import hash_texts
from paceline.data.cells.spans import token_pattern
from paceline.data.ragged import Ragged
from paceline.data.subwords import SubwordTokenizer
from paceline.errors import PacelineError
from paceline.rows.columns.base import Dense, Probe
from paceline.rows.columns.input_base import Batching, Input
from paceline.rows.columns.inputs.pretrained import Subwords
from paceline.rows.columns.row_chunk import Cells

FEATURES = 8
MAX_SUBWORDS = 4
"""A pretrained model reads this many subwords of a word, so that a window always fits and a URL is cheap."""
_RUN = re.compile(r"(.)\1\1+")
_SHAPES = {"Lu": "X", "Ll": "x", "Nd": "d", "Lo": "o", "Mn": "", "Mc": "", "So": "*"}
_ASCII_SHAPES = {code: _SHAPES.get(unicodedata.category(chr(code)), chr(code)) for code in range(128)}


@dataclass
class TokenFeatures(Input):
    """The codec that turns each token into the ids of its word, affixes and shape, and any subwords.

    In a batch, `tokens` is [rows, windows, time, features]. `positions` says where in a row's windows, from
    1, each token has the most context.
    """

    kind, padded, batching, is_text, batch_tokens = "tokens", "tokens", Batching.LIKE_LENGTHS, True, 8_192
    free_axes: ClassVar = {
        "tokens": ["windows", "time"],
        "positions": ["tokens"],
        "subwords": ["windows", "subwords"],
        "firsts": ["windows", "time"],
    }

    hashes: np.ndarray
    """The sorted 32-bit hashes of the known features. They can be undone only by guessing."""
    counts: np.ndarray
    """How often training has each feature, up to a limit."""
    unit: str
    window: int
    tokenizer: str | None = None
    """The `tokenizer.json` of a pretrained model, if one reads the text too."""

    @staticmethod
    def fit(cells: Cells, settings: Tagger) -> "TokenFeatures":
        codec = TokenFeatures(np.empty(0), np.empty(0), settings.tokens, settings.window)
        words, tokens = codec._tokenize(cells)
        hashes, which = np.unique(_hash_features(words).ravel(), return_inverse=True)
        counts = np.bincount(which, np.bincount(tokens.values).repeat(FEATURES))
        kept = np.sort(np.argsort(-counts, kind="stable")[: settings.vocabulary])
        return replace(codec, hashes=hashes[kept], counts=counts[kept].clip(max=30_000).astype(np.int16))

    def with_subwords(self, subwords: Subwords) -> "TokenFeatures":
        """Return a copy that also encodes for a pretrained model, in windows that fit its `max_tokens`."""
        room = subwords.max_tokens - sum(map(len, subwords.inner.template()))
        if room < 4 * MAX_SUBWORDS:
            raise PacelineError(f"With max_tokens of {subwords.max_tokens}, too few words fit. Raise that.")
        return replace(self, tokenizer=subwords.tokenizer, window=min(self.window, room // MAX_SUBWORDS))

    def counts_by_id(self) -> np.ndarray:
        """Return how often training has each id. Padding and the unknown features count as frequent."""
        return np.concatenate([np.full(1 + FEATURES, np.inf), self.counts]).astype(np.float32)

    def encode(self, cells: Cells) -> Arrays:
        words, tokens = self._tokenize(cells)
        hashes = _hash_features(words)
        at = self.hashes.searchsorted(hashes).clip(max=len(self.hashes) - 1)
        ids = np.where(self.hashes[at] == hashes, 1 + FEATURES + at, 1 + np.arange(FEATURES))
        if self.tokenizer:
            # A lone character may come after a mark for the space, which says nothing about it.
            words = [word.removeprefix("\n") for word in words]
            pairs = zip(words, self._subwords.encode([f" {word}" for word in words]), strict=True)
            kept = [row[-1:] if len(word) == 1 else row[:MAX_SUBWORDS] for word, row in pairs]
            filled = [[i + 1 for i in row or [0]] + [0] * (MAX_SUBWORDS - len(row or [0])) for row in kept]
            ids = np.hstack([ids, np.array(filled, int).reshape(-1, MAX_SUBWORDS)])
        return {"tokens": Ragged(ids.astype(np.int32)[tokens.values], tokens.offsets)}

    def collate(self, arrays: Arrays, rows: np.ndarray) -> Dense:
        tokens = arrays["tokens"]
        assert isinstance(tokens, Ragged)
        starts = tokens.offsets[rows][:, None]
        lengths = tokens.offsets[rows + 1][:, None] - starts
        margin, steps = self.window // 8, np.arange(lengths.max(initial=1))
        stride, width = self.window - 2 * margin, min(self.window, len(steps))
        last = -(-(lengths - self.window).clip(0) // stride)
        windows = np.arange(1 + last.max(initial=0))
        index = windows[:, None] * stride + np.arange(width)
        is_real = (index < lengths[..., None]) & (windows <= last)[..., None]
        ids = tokens.values[(starts[..., None] + index) * is_real] * is_real[..., None]
        window_of = ((steps - margin) // stride).clip(0, last)
        positions = (1 + steps + window_of * (width - stride)) * (steps < lengths)
        batch = {"tokens": ids[..., :FEATURES], "positions": positions}
        return batch | (self._pack_subwords(ids[..., FEATURES:]) if self.tokenizer else {})

    def probe(self, probe: Probe) -> Dense:
        length = probe.length if probe.rows % 2 else probe.length + 2 * self.window
        lengths = (Probe(probe.random, probe.rows, length).ids(1, 2)).sum(1)
        highs = [len(self.hashes)] * FEATURES + ([self._subwords.size] * 2 if self.tokenizer else [])
        ids = 1 + probe.random.integers(0, highs, (lengths.sum(), len(highs)))
        return self.collate({"tokens": Ragged.from_lengths(ids, lengths)}, np.arange(probe.rows))

    def preload(self) -> None:
        if self.tokenizer:
            self._subwords.encode([])

    @functools.cached_property
    def _subwords(self) -> SubwordTokenizer:
        return SubwordTokenizer(self.tokenizer or "")

    def _pack_subwords(self, ids: np.ndarray) -> Dense:
        """Return each window's `subwords` between the model's marks, and where each word's first one is."""
        before, _, after = self._subwords.template()
        sizes, flat = (ids > 0).sum(3), ids.reshape(*ids.shape[:2], -1)
        marks = (
            np.broadcast_to(np.array(part, int) + 1, (*ids.shape[:2], len(part))) for part in (before, after)
        )
        flat = np.concatenate([next(marks), flat, next(marks)], 2)
        packed = np.take_along_axis(flat, np.argsort(flat == 0, 2, kind="stable"), 2)
        firsts = (len(before) + sizes.cumsum(2) - sizes) * (sizes > 0)
        return {"subwords": packed[..., : (flat > 0).sum(2).max()], "firsts": firsts}

    def _tokenize(self, cells: Cells) -> tuple[list[str], Ragged]:
        """Return the distinct tokens, and each row's as indices into them. An empty text has one token."""
        rows = [self._split(text) or [""] for text in cells.texts()]
        index: dict[str, int] = defaultdict(count().__next__)
        tokens = np.fromiter(map(index.__getitem__, chain.from_iterable(rows)), np.int64)
        words = [word if word.isascii() else unicodedata.normalize("NFKC", word) for word in index]
        return words, Ragged.from_lengths(tokens, map(len, rows))

    def _split(self, text: str) -> list[str]:
        """Return a text's tokens. One that follows a line break starts with it, as fields often end there."""
        pattern, (first, *lines) = token_pattern(text, self.unit), text.split("\n")
        tokens = pattern.findall(first)
        for line in filter(None, map(pattern.findall, lines)):
            tokens += ["\n" * bool(tokens) + line[0], *line[1:]]
        return tokens


def _hash_features(words: list[str]) -> np.ndarray:
    """Return a hash of each word's lower-case form, affixes, shape and length, as [words, FEATURES].

    At the start of a line, that fact takes the place of the length.
    """
    features: list[str] = []
    for token in words:
        word = token.removeprefix("\n")
        length = "." * len(word[:10]) if word == token else "\n"
        if word.isascii():
            shape = word.translate(_ASCII_SHAPES)
        else:
            shape = "".join(_SHAPES.get(unicodedata.category(char), char) for char in word)
        shape, lower = _RUN.sub(r"\1\1", shape)[:6], word.lower()
        features += lower, lower[-4:], lower[:4], lower[-3:], lower[:2], lower[-2:], shape, length
    hashes = hash_texts(arrow.strings(features)).reshape(-1, FEATURES) >> np.uint64(32)
    return hashes.astype(np.uint32) // FEATURES * FEATURES + np.arange(FEATURES, dtype=np.uint32)
