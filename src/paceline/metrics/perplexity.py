"""Compute the metrics of a language model."""

import math
from dataclasses import dataclass

import numpy as np

from paceline.metrics import Metrics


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
        loss = self.nats / self.tokens if self.tokens else None
        lossless = self.charges_unknown or (self.keeps_characters and not self.unknown)
        bits = (self.nats + self.whitespace_nats) / math.log(2)
        return {
            "tokens": self.tokens,
            "loss": loss,
            "perplexity": perplexity_of(loss),
            "unknown_rate": self.unknown / self.tokens if self.tokens else None,
            "bits_per_byte": bits / self.text_bytes if lossless and self.text_bytes else None,
        }


def perplexity_of(loss: float | None) -> float | None:
    """Return `exp(loss)`, or None if the loss is missing or so large that this could overflow."""
    return math.exp(loss) if loss is not None and loss < 700 else None
