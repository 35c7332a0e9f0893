"""Splitting and tokenization of corpora, with the token ids kept in the disk cache."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from paceline.config.language import Language
from paceline.data.cache import load_or_compute, make_cache_key
from paceline.data.read import Corpus
from paceline.language.dataset import TextDataset
from paceline.language.scoring import Tokens
from paceline.language.tokenizers import Tokenizer, fit_tokenizer, load_tokenizer

COUNTING_BLOCK = 1 << 22


@dataclass(frozen=True)
class Passage:
    """A corpus, or a range of its characters."""

    corpus: Corpus
    identity: list[Any]
    """This holds the content's hash and the settings that it is read with."""
    start: int = 0
    stop: int | None = None

    def blocks(self) -> Iterator[str]:
        """Yield the text in this range, block by block."""
        position = 0
        for block in self.corpus.blocks():
            stop = len(block) if self.stop is None else self.stop - position
            if stop <= 0:
                return
            if part := block[max(0, self.start - position) : stop]:
                yield part
            position += len(block)

    def key(self, *extra: Any) -> str:
        """Return a cache key for this passage and the given extra values."""
        return make_cache_key(self.identity, self.start, self.stop, *extra)


def split_passages(dataset: TextDataset, valid: float | str | None, tokenizer: str) -> dict[str, Passage]:
    """Return each split's passage. A numeric `valid` holds out that last fraction of the training text."""
    read_options = dataset.data.read.plain()
    by_split = {
        split: Passage(corpus, [dataset.fingerprints[split], read_options])
        for split, corpus in dataset.corpora.items()
    }
    if valid and not isinstance(valid, str):
        by_split["train"], by_split["valid"] = split_off_tail(
            by_split["train"], valid, by_lines=tokenizer != "char"
        )
    return by_split


def split_off_tail(passage: Passage, fraction: float, by_lines: bool) -> tuple[Passage, Passage]:
    """Split a passage before the last `fraction` of its characters. With `by_lines`, no word is cut."""

    def find_cut() -> Iterator[dict[str, np.ndarray]]:
        total = sum(map(len, passage.blocks()))
        cut = total - max(1, round(total * fraction))
        if by_lines:
            nearby = "".join(Passage(passage.corpus, [], max(0, cut - 2000), cut).blocks())
            boundary = nearby.rfind("\n") + 1 or nearby.rfind(" ") + 1 or len(nearby)
            cut -= len(nearby) - boundary
        yield {"cut": np.array([max(0, cut)])}

    cut = int(np.asarray(load_or_compute(passage.key("cut", fraction, by_lines), find_cut)["cut"])[0])
    return Passage(passage.corpus, passage.identity, 0, cut), Passage(passage.corpus, passage.identity, cut)


def fit_cached_tokenizer(passage: Passage, language: Language) -> Tokenizer:
    """Return a tokenizer fitted to the passage, from the cache."""
    settings = (language.tokenizer, language.vocabulary, language.min_count)

    def fit() -> Iterator[dict[str, np.ndarray]]:
        tokenizer = fit_tokenizer(settings[0], passage.blocks(), *settings[1:])
        yield {"json": np.frombuffer(tokenizer.to_json().encode(), np.uint8)}

    return load_tokenizer(
        np.asarray(load_or_compute(passage.key("vocabulary", settings), fit)["json"]).tobytes()
    )


def tokenize(passage: Passage, tokenizer: Tokenizer) -> np.ndarray:
    """Return the passage's ids, from the cache."""
    dtype = np.uint16 if len(tokenizer.tokens) <= 1 << 16 else np.int32

    def encode() -> Iterator[dict[str, np.ndarray]]:
        yield {"ids": np.empty(0, dtype)}
        for block in passage.blocks():
            yield {"ids": tokenizer.encode(block).astype(dtype)}

    return np.asarray(load_or_compute(passage.key("ids", tokenizer.to_json()), encode)["ids"])


def tokenize_for_scoring(passage: Passage, tokenizer: Tokenizer) -> Tokens:
    """Return the passage's ids with the costs of what they leave out, from the cache."""

    def encode() -> Iterator[dict[str, np.ndarray]]:
        yield {"ids": np.empty(0, np.int32), "spelling": np.empty(0, np.float32), "totals": np.zeros((1, 2))}
        for block in passage.blocks():
            tokens = Tokens.of(block, tokenizer)
            yield {
                "ids": tokens.ids,
                "spelling": np.asarray(tokens.spelling_costs, np.float32),
                "totals": np.array([[tokens.text_bytes, tokens.whitespace_cost]]),
            }

    arrays = load_or_compute(passage.key("scored", tokenizer.to_json()), encode)
    text_bytes, whitespace = np.asarray(arrays["totals"]).sum(0).tolist()
    return Tokens(np.asarray(arrays["ids"]), int(text_bytes), np.asarray(arrays["spelling"]), whitespace)


def leading_tokens(passage: Passage, tokenizer: Tokenizer, count: int) -> Tokens:
    """Return the passage's first tokens. Their size in bytes is not known."""
    chunks: list[Tokens] = []
    for block in passage.blocks():
        chunks.append(Tokens.of(block, tokenizer))
        if sum(len(chunk.ids) for chunk in chunks) >= count:
            break
    costs = np.concatenate([chunk.spelling_costs for chunk in chunks])
    return Tokens(np.concatenate([chunk.ids for chunk in chunks])[:count], 0, costs[:count])


def count_tokens(ids: np.ndarray, vocab_size: int) -> np.ndarray:
    """Return how often each id occurs, counting in blocks to bound memory."""
    counts = np.zeros(vocab_size, np.int64)
    for start in range(0, len(ids), COUNTING_BLOCK):
        counts += np.bincount(ids[start : start + COUNTING_BLOCK], minlength=vocab_size)
    return counts
