"""The one way to score a language model: validation, `evaluate` and `compare` all come here."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from paceline.language.spelling import whitespace_cost
from paceline.language.tokenizers import Tokenizer
from paceline.metrics import Metrics
from paceline.metrics.perplexity import Perplexity

BLOCKS = 40


@dataclass(frozen=True)
class Tokens:
    ids: np.ndarray
    text_bytes: int
    spelling_costs: np.ndarray | float = 0.0
    """The nats that each token costs beyond its id."""
    whitespace_cost: float = 0.0
    """The nats of the white space that the tokens leave out."""

    @staticmethod
    def of(text: str, tokenizer: Tokenizer) -> "Tokens":
        """Tokenize a text for scoring."""
        ids, whitespace = tokenizer.encode(text), 0.0 if tokenizer.keeps_characters else whitespace_cost(text)
        return Tokens(ids, len(text.encode()), tokenizer.spelling_costs(text, ids), whitespace)


@dataclass(frozen=True)
class Scored:
    metrics: Metrics
    block_losses: list[float]
    """Neighbouring tokens are not independent, so intervals and paired tests rest on long blocks."""
    block_bits: list[float]
    """Bits per byte in equal stretches of the text, which pair up between models with different tokens."""


def score(
    tokenizer: Tokenizer,
    parts: Iterable[Tokens],
    read: Callable[[np.ndarray], np.ndarray],
    in_blocks: bool = True,
) -> Scored:
    """`read` gives the log-probability of each token of the next part. Blocks take memory for each token."""
    totals = Perplexity(tokenizer.unknown, tokenizer.keeps_characters, tokenizer.charges_unknown)
    losses, ids = [], []
    for part in parts:
        log_probabilities = read(part.ids) - part.spelling_costs
        totals.add(part.ids, log_probabilities, part.text_bytes, part.whitespace_cost)
        if in_blocks:
            losses.append(-log_probabilities.astype(np.float32))
            ids.append(part.ids)
    metrics = totals.result()
    if not (in_blocks and totals.tokens):
        return Scored(metrics, [], [])
    all_losses = np.concatenate(losses)
    block_losses = [float(block.mean()) for block in np.array_split(all_losses, min(BLOCKS, totals.tokens))]
    if metrics["bits_per_byte"] is None:
        return Scored(metrics, block_losses, [])
    nats = _sums_by_stretch(all_losses, _token_lengths(tokenizer)[np.concatenate(ids)])
    bits = (BLOCKS * nats + totals.whitespace_nats) / math.log(2) / totals.text_bytes
    return Scored(metrics, block_losses, bits.tolist() if totals.tokens >= BLOCKS else [])


def _token_lengths(tokenizer: Tokenizer) -> np.ndarray:
    """Return about how many characters each token stands for. A word includes the space after it."""
    lengths = np.array([len(token) for token in tokenizer.tokens], np.int32)
    if tokenizer.kind == "word":
        lengths += 1
        lengths[tokenizer.line_end] = 0
    return lengths


def _sums_by_stretch(losses: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Sum the tokens' losses in `BLOCKS` stretches of equal length."""
    starts = lengths.cumsum(dtype=np.int64) - lengths
    return np.bincount(starts * BLOCKS // (starts[-1] + max(1, lengths[-1])), losses, BLOCKS)
