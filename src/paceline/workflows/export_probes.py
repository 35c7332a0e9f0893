"""Made-up batches of any shape, to trace a network with and to check its graph."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from paceline.rows.decisions import Arrays
from paceline.rows.heads.text import END, Titles
from paceline.rows.layout import Layout

FREE_AXES = {
    "words": ["words"],
    "ngrams": ["ngrams"],
    "weights": ["ngrams"],
    "sentences": ["sentences", "words"],
    "sentence_attention": ["sentences"],
    "word_attention": ["sentences", "words"],
    "source": ["source"],
    "slots": ["source"],
    "labels": ["labels"],
    "written": ["written"],
}
"""For each part of a column, the axes after the rows that may have any size."""


@dataclass(frozen=True)
class Probe:
    random: np.random.Generator
    rows: int
    length: int

    def ids(self, low: int, high: int, longest: int | None = None) -> np.ndarray:
        """Rows of unequal length, padded with 0. The first is full, as some row of a real batch is."""
        length = min(self.length, longest or self.length)
        lengths = np.concatenate([[length], self.random.integers(1, length + 1, self.rows - 1)])
        return self.random.integers(low, high, (self.rows, length)) * (np.arange(length) < lengths[:, None])

    def floats(self, *shape: int) -> np.ndarray:
        return self.random.random((self.rows, *shape), np.float32)


def probe_batch(layout: Layout, probe: Probe) -> Arrays:
    batch: Arrays = {}
    for name, codecs in layout.inputs.items():
        for codec in codecs:
            for part, array in _MAKERS[codec.kind](codec, probe).items():
                key = codec.block or f"{name}/{part}"
                batch[key] = np.concatenate([batch[key], array], 1) if key in batch else array
    for name, codec in layout.heads.items():
        if isinstance(codec, Titles):
            batch |= {f"{name}/{part}": array for part, array in _titles(codec, probe).items()}
    return batch


def _ngrams(codec: Any, probe: Probe) -> Arrays:
    ids = probe.ids(1, len(codec.hashes) + 1)
    weights = probe.floats(ids.shape[1]) * (ids > 0) / ids.shape[1] ** 0.5
    return {"ngrams": (ids - 1).clip(0), "weights": weights}


def _sentences(codec: Any, probe: Probe) -> Arrays:
    real = Probe(probe.random, probe.rows, 1 + probe.length // 2).ids(1, 2)
    words = Probe(probe.random, real.size, probe.length).ids(1, len(codec.vocabulary))
    return {"sentences": words.reshape(*real.shape, -1) * real[..., None]}


def _subwords(codec: Any, probe: Probe) -> Arrays:
    return {"words": probe.ids(1, codec._inner.get_vocab_size() + 1, codec.max_tokens)}


def _numbers(codec: Any, probe: Probe) -> Arrays:
    return {"numbers": probe.floats(len(codec.scales), 3)}


def _titles(codec: Titles, probe: Probe) -> Arrays:
    source, writable = probe.ids(END, len(codec.vocabulary)), len(codec.spellings)
    slots = np.where(source < writable, source, writable + np.arange(probe.length))
    labels = Probe(probe.random, probe.rows, 2 * probe.length - 1).ids(END, writable + 1)
    return {"source": source, "slots": slots, "labels": labels}


_MAKERS: dict[str, Callable[[Any, Probe], Arrays]] = {
    "architecture": lambda codec, probe: {},
    "category": lambda codec, probe: {"categories": probe.random.integers(0, codec.size, (probe.rows, 1))},
    "date": _numbers,
    "image": lambda codec, p: {"pixels": (256 * p.floats(*codec.size, codec.channels)).astype(np.uint8)},
    "ngrams": _ngrams,
    "number": _numbers,
    "sentences": _sentences,
    "subwords": _subwords,
    "vector": lambda codec, probe: {"vector": 2 * probe.floats(len(codec.means)) - 1},
    "words": lambda codec, probe: {"words": probe.ids(1, len(codec.vocabulary))},
}
