"""Compute the metrics of generated text and of language models."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paceline.metrics import Metrics
from paceline.metrics.classes import ratio

# On English this is the rouge-score package's rule. Other scripts, which that drops, are kept.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])+")


@dataclass
class TextScores:
    """An accumulator of the loss, ROUGE and exact match of generated texts."""

    rows: int = 0
    weight: float = 0.0
    words: float = 0.0
    nats: float = 0.0
    rouge_1: float = 0.0
    rouge_l: float = 0.0
    exact: float = 0.0

    def add(
        self,
        truth: Sequence[str],
        generated: Sequence[str],
        weights: Sequence[float],
        nats: float,
        words: float,
    ) -> None:
        """Accumulate one batch. `nats` is its weighted total loss, and `words` its weighted word count."""
        self.rows, self.words, self.nats = self.rows + len(truth), self.words + words, self.nats + nats
        for reference, text, weight in zip(truth, generated, weights, strict=True):
            unigrams, subsequence = rouge(reference, text)
            self.weight += weight
            self.rouge_1 += weight * unigrams
            self.rouge_l += weight * subsequence
            self.exact += weight * (reference.split() == text.split())

    def result(self) -> Metrics:
        loss = ratio(self.nats, self.words)
        return {
            "loss": loss,
            "perplexity": perplexity_of(loss),
            "rouge_1": ratio(self.rouge_1, self.weight),
            "rouge_l": ratio(self.rouge_l, self.weight),
            "exact_match": ratio(self.exact, self.weight),
            "rows": self.rows,
        }


def rouge(truth: str, generated: str) -> tuple[float, float]:
    """Return the F scores of ROUGE-1 and ROUGE-L, without stemming."""
    reference_words, generated_words = _TOKEN.findall(truth.lower()), _TOKEN.findall(generated.lower())
    if not reference_words or not generated_words:
        return 0.0, 0.0
    lcs_lengths = [0] * (len(generated_words) + 1)
    for word in reference_words:
        previous = lcs_lengths.copy()
        for i, other in enumerate(generated_words):
            lcs_lengths[i + 1] = previous[i] + 1 if word == other else max(previous[i + 1], lcs_lengths[i])
    scale = 2 / (len(reference_words) + len(generated_words))
    return scale * (Counter(reference_words) & Counter(generated_words)).total(), scale * lcs_lengths[-1]


@dataclass
class Perplexity:
    """An accumulator of a language model's loss, perplexity, unknown-token rate and bits per byte."""

    unknown_id: int | None
    keeps_characters: bool
    charges_unknown: bool = False
    """This is true if the log-probability of an unknown token includes that of its spelling."""
    tokens: int = 0
    unknown: int = 0
    nats: float = 0.0
    whitespace_nats: float = 0.0
    """This is the loss on whitespace outside tokens. It counts in bits per byte, but not in perplexity."""
    text_bytes: int = 0

    def add(self, ids: np.ndarray, log_probs: np.ndarray, text_bytes: int, whitespace_nats: float) -> None:
        self.tokens += len(ids)
        self.unknown += int((ids == self.unknown_id).sum()) if self.unknown_id is not None else 0
        self.nats -= float(log_probs.sum(dtype=np.float64))
        self.whitespace_nats += whitespace_nats
        self.text_bytes += text_bytes

    def result(self) -> Metrics:
        loss = ratio(self.nats, self.tokens)
        lossless = self.charges_unknown or (self.keeps_characters and not self.unknown)
        bits = (self.nats + self.whitespace_nats) / math.log(2)
        return {
            "tokens": self.tokens,
            "loss": loss,
            "perplexity": perplexity_of(loss),
            "unknown_rate": ratio(self.unknown, self.tokens),
            "bits_per_byte": ratio(bits, self.text_bytes) if lossless else None,
        }


def perplexity_of(loss: float | None) -> float | None:
    """Return `exp(loss)`, or None if the loss is missing or so large that this could overflow."""
    return math.exp(loss) if loss is not None and loss < 700 else None
