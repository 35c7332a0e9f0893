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

    return load_tokenizer(np.asarray(cached(passage.key("vocabulary", settings), fit)["json"]).tobytes())


def tokenize(passage: Passage, tokenizer: Tokenizer) -> np.ndarray:
    """Return the passage's ids, from the cache."""
    dtype = np.uint16 if len(tokenizer.tokens) <= 1 << 16 else np.int32

    def encode() -> Iterator[dict[str, np.ndarray]]:
        yield {"ids": np.empty(0, dtype)}
        for block in passage.blocks():
            yield {"ids": tokenizer.encode(block).astype(dtype)}

    return np.asarray(cached(_key(passage, "ids", tokenizer), encode)["ids"])


def tokenize_for_scoring(passage: Passage, tokenizer: Tokenizer) -> Tokens:
    """Return the passage's ids with the costs of what they leave out, from the cache."""

    def encode() -> Iterator[dict[str, np.ndarray]]:
        yield {"ids": np.empty(0, np.int32), "spelling": np.empty(0, np.float32), "totals": np.zeros((1, 2))}
        for block in passage.blocks():
            part = Tokens.of(block, tokenizer)
            yield {
                "ids": part.ids,
                "spelling": np.asarray(part.spelling_costs, np.float32),
                "totals": np.array([[part.text_bytes, part.whitespace_cost]]),
            }

    arrays = cached(_key(passage, "scored", tokenizer), encode)
    text_bytes, whitespace = np.asarray(arrays["totals"]).sum(0).tolist()
    return Tokens(np.asarray(arrays["ids"]), int(text_bytes), np.asarray(arrays["spelling"]), whitespace)


def leading_tokens(passage: Passage, tokenizer: Tokenizer, count: int) -> Tokens:
    """Return the passage's first tokens. Their size in bytes is not known."""
    parts: list[Tokens] = []
    for block in passage.blocks():
        parts.append(Tokens.of(block, tokenizer))
        if sum(len(part.ids) for part in parts) >= count:
            break
    costs = np.concatenate([part.spelling_costs for part in parts])
    return Tokens(np.concatenate([part.ids for part in parts])[:count], 0, costs[:count])


def _key(passage: Passage, content: str, tokenizer: Tokenizer) -> str:
    return passage.key(content, hashlib.sha256(tokenizer.to_json().encode()).hexdigest())


def count_tokens(ids: np.ndarray, words: int) -> np.ndarray:
    counts = np.zeros(words, np.int64)
    for start in range(0, len(ids), COUNTING_BLOCK):
        counts += np.bincount(ids[start : start + COUNTING_BLOCK], minlength=words)
    return counts
