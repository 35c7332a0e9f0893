"""Scoring of a language model, which validation, `evaluate` and `compare` all share."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from paceline.language.spelling import whitespace_cost
from paceline.language.tokenizers import Tokenizer
from paceline.metrics import Metrics
from paceline.metrics.texts import Perplexity

BLOCKS = 40


@dataclass(frozen=True)
class Tokens:
    """A text's token ids, with its size and the cost of what the ids leave out."""

    ids: np.ndarray
    text_bytes: int
    spelling_costs: np.ndarray | float = 0.0
    """Each token costs this many nats beyond its id."""
    whitespace_cost: float = 0.0
    """The white space that the tokens leave out costs this many nats."""

    @staticmethod
    def of(text: str, tokenizer: Tokenizer) -> "Tokens":
        """Tokenize a text for scoring."""
        ids, whitespace = tokenizer.encode(text), 0.0 if tokenizer.keeps_characters else whitespace_cost(text)
        return Tokens(ids, len(text.encode()), tokenizer.spelling_costs(text, ids), whitespace)


@dataclass(frozen=True)
class CorpusScores:
    """A text's metrics, and its losses in contiguous blocks."""

    metrics: Metrics
    block_losses: list[float]
    """Neighbouring tokens are not independent, so intervals and paired tests rest on long blocks."""
    block_bits: list[float]
    """These are bits per byte in equal spans of the text, so they pair up across tokenizers."""


def score(
    tokenizer: Tokenizer,
    chunks: Iterable[Tokens],
    log_probs_fn: Callable[[np.ndarray], np.ndarray],
    in_blocks: bool = True,
) -> CorpusScores:
    """Compute perplexity and related metrics over consecutive chunks of a text.

    `log_probs_fn` returns the log-probability of each token of the next chunk. `in_blocks` adds the losses by
    block, which takes memory for each token.
    """
    totals = Perplexity(tokenizer.unknown, tokenizer.keeps_characters, tokenizer.charges_unknown)
    losses, ids = [], []
    for chunk in chunks:
        log_probabilities = log_probs_fn(chunk.ids) - chunk.spelling_costs
        totals.add(chunk.ids, log_probabilities, chunk.text_bytes, chunk.whitespace_cost)
        if in_blocks:
            losses.append(-log_probabilities.astype(np.float32))
            ids.append(chunk.ids)
    metrics = totals.result()
    if not (in_blocks and totals.tokens):
        return CorpusScores(metrics, [], [])
    all_losses = np.concatenate(losses)
    block_losses = [float(block.mean()) for block in np.array_split(all_losses, min(BLOCKS, totals.tokens))]
    if metrics["bits_per_byte"] is None:
        return CorpusScores(metrics, block_losses, [])
    nats = _sum_by_span(all_losses, _estimate_token_lengths(tokenizer)[np.concatenate(ids)])
    bits = (BLOCKS * nats + totals.whitespace_nats) / math.log(2) / totals.text_bytes
    return CorpusScores(metrics, block_losses, bits.tolist() if totals.tokens >= BLOCKS else [])


def _estimate_token_lengths(tokenizer: Tokenizer) -> np.ndarray:
    """Return about how many characters each token stands for. A word includes the space after it."""
    lengths = np.array([len(token) for token in tokenizer.tokens], np.int32)
    if tokenizer.kind == "word":
        lengths += 1
        lengths[tokenizer.line_end] = 0
    return lengths


def _sum_by_span(losses: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Sum the tokens' losses in `BLOCKS` spans with equal numbers of characters."""
    starts = lengths.cumsum(dtype=np.int64) - lengths
    return np.bincount(starts * BLOCKS // (starts[-1] + max(1, lengths[-1])), losses, BLOCKS)
