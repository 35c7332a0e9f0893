"""A trained language model: scoring text, predicting it token by token, and continuing it."""

import copy
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import safetensors.numpy

from paceline import notices
from paceline.data.ragged import Ragged
from paceline.data.read import Corpus, open_corpus
from paceline.errors import PacelineError, quoted
from paceline.language.kneser_ney import KneserNey
from paceline.language.mixture import Mixture
from paceline.language.numpy_rnn import NumpyLanguage, can_write
from paceline.language.scoring import Scored, Tokens, score
from paceline.language.stream import WINDOW, LanguageBackend, NeuralCache, Stream
from paceline.language.tokenizers import UNKNOWN, Listed, Tokenizer, split
from paceline.metrics.perplexity import perplexity_of
from paceline.run.saved import GRAPH, SavedModel

TOKENIZER = "tokenizer.json"
NGRAMS = "ngrams.safetensors"
ARCHITECTURE = "architecture.json"
CACHE_SHARE = 0.12
_PREDICTED_ELEMENTS = 1 << 22
_LINE_TOKENS = 2048
_BLOCK = 128


class TrainedLanguage:
    def __init__(
        self, saved: SavedModel, open_network: Callable[[], LanguageBackend], tokenizer: Tokenizer
    ) -> None:
        self.saved, self._open_network, self.tokenizer = saved, open_network, tokenizer
        self.mixture: Mixture | None = None
        if NGRAMS in saved.files:
            ngrams = KneserNey(safetensors.numpy.load(saved.files[NGRAMS]))
            self.mixture = Mixture.of(ngrams, saved.settings["language"].get("recent"), saved.fitted)

    @functools.cached_property
    def network(self) -> LanguageBackend:
        """Opened on first use, since writing may not need torch."""
        return self._open_network()

    @functools.cached_property
    def _writer(self) -> LanguageBackend:
        return NumpyLanguage(self.saved) if can_write(self.saved) else self.network

    def mixing(self, mixture: Mixture) -> "TrainedLanguage":
        other = copy.copy(self)
        other.mixture = mixture
        return other

    def open(self, source: str) -> Corpus:
        return open_corpus(source, self.saved.config().data.read)

    def stream(self, cache: int = 0) -> Stream:
        if cache < 0:
            raise PacelineError(f"The cache's size is {cache}. Give a number of tokens, or 0 for no cache.")
        if cache and GRAPH in self.saved.files:
            raise PacelineError("An export cannot use the neural cache. Use the run that it was made from.")
        memory = NeuralCache(cache, CACHE_SHARE) if cache else None
        return Stream(self.network, self.tokenizer.line_end, self.mixture, memory)

    def score(self, corpus: Corpus, cache: int = 0, in_blocks: bool = False) -> Scored:
        parts = (Tokens.of(block, self.tokenizer) for block in corpus.blocks())
        scored = score(self.tokenizer, parts, self.stream(cache).score, in_blocks)
        if not scored.metrics["tokens"]:
            raise PacelineError(f"{corpus.name}: this file holds no text. Give one that does.")
        return scored

    def predictions(self, blocks: Iterable[str], cache: int = 0) -> Iterator[dict[str, list[Any]]]:
        """One window is mixed, in another thread, while the network reads the next."""
        stream, waiting = self.stream(cache), None

        def summary(
            spelled: Sequence[str], ids: np.ndarray, spelling: np.ndarray, mixed: Callable[[], np.ndarray]
        ) -> dict[str, Any]:
            chances = mixed()
            return {
                "token": list(spelled),
                "predicted": [self.tokenizer.tokens[i] for i in chances.argmax(1)],
                "log_probability": (
                    np.log(chances[np.arange(len(ids)), ids].clip(1e-45)) - spelling
                ).tolist(),
            }

        with ThreadPoolExecutor(1, "paceline-mixing") as mixer:
            for spelled, ids, spelling in self._windows(blocks):
                earlier, waiting = waiting, mixer.submit(summary, spelled, ids, spelling, stream.foresee(ids))
                if earlier:
                    yield earlier.result()
            if waiting:
                yield waiting.result()

    def _windows(self, blocks: Iterable[str]) -> Iterator[tuple[Sequence[str], np.ndarray, np.ndarray]]:
        """Tokens as they are spelled, their ids, and the costs of spelling the unknown ones."""
        tokenizer = self.tokenizer
        window = min(512, max(1, _PREDICTED_ELEMENTS // len(tokenizer.tokens)))
        for block in blocks:
            ids = tokenizer.encode(block)
            spelling = tokenizer.spelling_costs(block, ids)
            spelled = (
                [tokenizer.tokens[i] for i in ids]
                if tokenizer.kind == "bpe"
                else split(tokenizer.kind, block)
            )
            for start in range(0, len(ids), window):
                part = slice(start, start + window)
                yield spelled[part], ids[part], spelling[part]

    def line_scores(self, lines: Sequence[str]) -> dict[str, list[Any]]:
        """Each line with its end, read on its own."""
        line_ids = [self.tokenizer.encode(line + "\n") for line in lines]
        encoded = Ragged.from_lists([[self.tokenizer.line_end, *ids.tolist()] for ids in line_ids])
        counts, totals = encoded.lengths() - 1, np.zeros(len(lines))
        waiting = np.argsort(-counts, kind="stable")
        while len(waiting):
            rows, waiting = np.split(waiting, [max(1, _LINE_TOKENS // counts[waiting[0]])])
            ids = encoded.padded(rows).astype(np.int64)
            picked = self.network.pick(ids[:, :-1], ids[:, 1:], None)[0].astype(np.float64)
            for row, line, scores in zip(rows, ids, picked, strict=True):
                scores = scores[: counts[row]]
                totals[row] = (
                    self.mixture.mix(scores, line[: counts[row] + 1]) if self.mixture else scores
                ).sum()
        totals -= self._spelling_by_line(lines, line_ids)
        return {
            "line": list(lines),
            "tokens": counts.tolist(),
            "log_probability": totals.tolist(),
            "perplexity": [perplexity_of(loss) for loss in (-totals / counts).tolist()],
        }

    def _spelling_by_line(self, lines: Sequence[str], line_ids: list[np.ndarray]) -> np.ndarray:
        costs = self.tokenizer.spelling_costs
        if isinstance(self.tokenizer, Listed):  # one call for all lines is many times faster
            starts = np.cumsum([0, *map(len, line_ids[:-1])])
            return np.add.reduceat(costs("\n".join(lines) + "\n", np.concatenate(line_ids)), starts)
        return np.array([costs(line, ids).sum() for line, ids in zip(lines, line_ids, strict=True)])

    def remark_on(self, prompt: str) -> str | None:
        tokenizer = self.tokenizer
        if tokenizer.kind == "bpe":
            return None
        ids = tokenizer.encode(prompt, whole=False)
        pieces = zip(split(tokenizer.kind, prompt, whole=False), ids, strict=True)
        strange = dict.fromkeys(p for p, i in pieces if i == tokenizer.unknown and p != UNKNOWN)
        return (
            f"The model does not know {quoted(strange)} in the prompt, and reads {UNKNOWN}."
            if strange
            else None
        )

    def continuation(
        self,
        prompt: str,
        tokens: int,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> Iterator[str]:
        for name, value, fits, wanted in (
            ("The number of tokens", tokens, tokens >= 0, "0 or more"),
            ("The temperature", temperature, 0 <= temperature < math.inf, "0 or more"),
            ("Top-k", top_k, top_k is None or top_k >= 1, "1 or more"),
            ("Top-p", top_p, 0 < top_p <= 1, "above 0 and at most 1"),
            ("The seed", seed, seed is None or seed >= 0, "0 or more"),
        ):
            if not fits:
                raise PacelineError(f"{name} is {value}, but it should be {wanted}.")
        tokenizer, stream = self.tokenizer, Stream(self._writer, self.tokenizer.line_end, self.mixture)
        ids = tokenizer.encode(prompt, whole=False)
        if remark := self.remark_on(prompt):
            notices.warn(remark)
        for start in range(0, len(ids), WINDOW):
            if start:
                yield ""  # a server may turn to others while a long prompt is read
            stream.score(ids[start : start + WINDOW])
        random, write = np.random.default_rng(seed), tokenizer.writer(prompt)
        for _ in range(tokens):
            chances = stream.next_chances()
            chances[tokenizer.unwritten] = 0
            token = draw(chances, temperature, top_k, top_p, random)
            stream.accept(token)
            yield write(token)


def draw(
    chances: np.ndarray, temperature: float, top_k: int | None, top_p: float, random: np.random.Generator
) -> int:
    if temperature == 0:
        return int(chances.argmax())
    weights = chances if temperature == 1 else (chances / chances.max()) ** (1 / temperature)
    if not top_k and top_p == 1:
        return _drawn(weights, random.random())
    # Sorting is slow, so it is spared what is too small to be among those kept.
    least = np.partition(weights, -top_k)[-top_k] if top_k and top_k < len(weights) else 0
    total = weights.sum(dtype=np.float64)
    likely = np.flatnonzero(weights >= (least if top_k else (1 - top_p) * total / len(weights)))
    order = likely[np.argsort(-weights[likely], kind="stable")[:top_k]]
    sums = weights[order].cumsum(dtype=np.float64)
    kept = sums[:-1].searchsorted(top_p * (sums[-1] if top_k else total))
    return int(order[sums.searchsorted(random.random() * sums[kept], side="right")])


def _drawn(weights: np.ndarray, share: float) -> int:
    """Where the running sum passes a share of the total. A block is found first, as running sums are slow."""
    sums = np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)).cumsum(dtype=np.float64)
    block = int(sums.searchsorted(point := share * sums[-1], side="right"))
    before = sums[block - 1] if block else 0.0
    inner = weights[block * _BLOCK : (block + 1) * _BLOCK].cumsum(dtype=np.float64)
    return block * _BLOCK + int(
        inner.searchsorted((point - before) / (sums[block] - before) * inner[-1], side="right")
    )
