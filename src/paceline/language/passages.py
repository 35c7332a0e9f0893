"""Corpora as token ids in the cache."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from paceline.config.language import Language
from paceline.data.cache import cached, key_of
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
    """The content's hash and the settings that it is read with."""
    start: int = 0
    stop: int | None = None

    def blocks(self) -> Iterator[str]:
        position = 0
        for block in self.corpus.blocks():
            stop = len(block) if self.stop is None else self.stop - position
            if stop <= 0:
                return
            if part := block[max(0, self.start - position) : stop]:
                yield part
            position += len(block)

    def key(self, *more: Any) -> str:
        return key_of(self.identity, self.start, self.stop, *more)


def passages(dataset: TextDataset, valid: float | str | None, tokenizer: str) -> dict[str, Passage]:
    """By split."""
    read = dataset.data.read.plain()
    found = {
        split: Passage(own, [dataset.fingerprints[split], read]) for split, own in dataset.corpora.items()
    }
    if valid and not isinstance(valid, str):
        found["train"], found["valid"] = split_off_tail(found["train"], valid, by_lines=tokenizer != "char")
    return found


def split_off_tail(whole: Passage, share: float, by_lines: bool) -> tuple[Passage, Passage]:
    """The training part and the last `share` of the characters. With `by_lines`, no word is cut."""

    def find_cut() -> Iterator[dict[str, np.ndarray]]:
        total = sum(map(len, whole.blocks()))
        cut = total - max(1, round(total * share))
        if by_lines:
            nearby = "".join(Passage(whole.corpus, [], max(0, cut - 2000), cut).blocks())
            boundary = nearby.rfind("\n") + 1 or nearby.rfind(" ") + 1 or len(nearby)
            cut -= len(nearby) - boundary
        yield {"cut": np.array([max(0, cut)])}

    cut = int(np.asarray(cached(whole.key("cut", share, by_lines), find_cut)["cut"])[0])
    return Passage(whole.corpus, whole.identity, 0, cut), Passage(whole.corpus, whole.identity, cut)


def tokenizer_for(passage: Passage, language: Language) -> Tokenizer:
    settings = (language.tokenizer, language.vocabulary, language.min_count)

    def fit() -> Iterator[dict[str, np.ndarray]]:
        tokenizer = fit_tokenizer(settings[0], passage.blocks(), *settings[1:])
        yield {"json": np.frombuffer(tokenizer.to_json().encode(), np.uint8)}

    return load_tokenizer(np.asarray(cached(passage.key("tokenizer", settings), fit)["json"]).tobytes())


def tokenize(passage: Passage, tokenizer: Tokenizer) -> Tokens:
    dtype = np.uint16 if len(tokenizer.tokens) <= 1 << 16 else np.int32

    def encode() -> Iterator[dict[str, np.ndarray]]:
        yield {"ids": np.empty(0, dtype), "bytes": np.zeros(1, np.int64)}
        for block in passage.blocks():
            yield {"ids": tokenizer.encode(block).astype(dtype), "bytes": np.array([len(block.encode())])}

    arrays = cached(passage.key("ids", hashlib.sha256(tokenizer.to_json().encode()).hexdigest()), encode)
    return Tokens(np.asarray(arrays["ids"]), int(np.asarray(arrays["bytes"]).sum()))


def count_tokens(ids: np.ndarray, words: int) -> np.ndarray:
    counts = np.zeros(words, np.int64)
    for start in range(0, len(ids), COUNTING_BLOCK):
        counts += np.bincount(ids[start : start + COUNTING_BLOCK], minlength=words)
    return counts
