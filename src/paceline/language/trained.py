"""Inference with a trained language model: scoring, prediction token by token, and generation."""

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
from paceline.errors import PacelineError, quote_all
from paceline.language.kneser_ney import KneserNey
from paceline.language.mixture import Mixture
from paceline.language.numpy_rnn import NumpyLanguageBackend, can_generate_in_numpy
from paceline.language.scoring import CorpusScores, Tokens, score
from paceline.language.stream import WINDOW, LanguageBackend, NeuralCache, Stream
from paceline.language.tokenizers import UNKNOWN, Tokenizer, VocabularyTokenizer, split
from paceline.metrics.texts import perplexity_of
from paceline.run.saved import GRAPH, SavedModel

TOKENIZER = "tokenizer.json"
NGRAMS = "ngrams.safetensors"
ARCHITECTURE = "architecture.json"
NEURAL_CACHE_WEIGHT = 0.12
_PREDICTED_ELEMENTS = 1 << 22
_LINE_TOKENS = 2048
_SAMPLING_BLOCK = 128
_Window = tuple[Sequence[str], np.ndarray, np.ndarray]


class TrainedLanguage:
    """A language model's tokenizer, network and n-gram mixture, ready for inference."""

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
        """The network's backend, which is opened on first use since generation may not need torch."""
        return self._open_network()

    @functools.cached_property
    def _generation_backend(self) -> LanguageBackend:
        """The backend for generation, which is NumPy for a small recurrent network."""
        return NumpyLanguageBackend(self.saved) if can_generate_in_numpy(self.saved) else self.network

    def open(self, source: str) -> Corpus:
        """Open a text source with the read options that training used."""
        return open_corpus(source, self.saved.config().data.read)

    def stream(self, cache: int = 0) -> Stream:
        """Return a new stream at the start of a text, with a neural cache of `cache` tokens."""
        if cache < 0:
            raise PacelineError(f"The cache's size is {cache}. Give a number of tokens, or 0 for no cache.")
        if cache and GRAPH in self.saved.files:
            raise PacelineError("An export cannot use the neural cache. Use the run that it was made from.")
        neural_cache = NeuralCache(cache, NEURAL_CACHE_WEIGHT) if cache else None
        return Stream(self.network, self.tokenizer.line_end, self.mixture, neural_cache)

    def score(self, corpus: Corpus, cache: int = 0, in_blocks: bool = False) -> CorpusScores:
        """Score a corpus as one stream. `in_blocks` adds the losses by block, for paired comparisons."""
        chunks = (Tokens.of(block, self.tokenizer) for block in corpus.blocks())
        scored = score(self.tokenizer, chunks, self.stream(cache).score, in_blocks)
        if not scored.metrics["tokens"]:
            raise PacelineError(f"{corpus.name}: this file holds no text. Give one that does.")
        return scored

    def predictions(self, blocks: Iterable[str], cache: int = 0) -> Iterator[dict[str, list[Any]]]:
        """Yield each window's tokens, their log-probabilities and the most likely tokens, as columns.

        One window is interpolated in another thread while the network runs on the next.
        """
        stream, pending = self.stream(cache), None

        def make_columns(window: _Window, compute_probs: Callable[[], np.ndarray]) -> dict[str, Any]:
            token_texts, ids, spelling_costs = window
            probs = compute_probs()
            log_probs = np.log(probs[np.arange(len(ids)), ids].clip(1e-45)) - spelling_costs
            return {
                "token": list(token_texts),
                "predicted": [self.tokenizer.tokens[i] for i in probs.argmax(1)],
                "log_probability": log_probs.tolist(),
            }

        with ThreadPoolExecutor(1, "paceline-mixing") as executor:
            for window in self._iter_windows(blocks):
                compute_probs = stream.next_token_probs(window[1])
                previous, pending = pending, executor.submit(make_columns, window, compute_probs)
                if previous:
                    yield previous.result()
            if pending:
                yield pending.result()

    def _iter_windows(self, blocks: Iterable[str]) -> Iterator[_Window]:
        """Yield each window's token texts, their ids, and the costs of spelling the unknown ones."""
        tokenizer = self.tokenizer
        window = min(512, max(1, _PREDICTED_ELEMENTS // len(tokenizer.tokens)))
        for block in blocks:
            ids = tokenizer.encode(block)
            spelling_costs = tokenizer.spelling_costs(block, ids)
            is_bpe = tokenizer.kind == "bpe"
            token_texts = [tokenizer.tokens[i] for i in ids] if is_bpe else split(tokenizer.kind, block)
            for start in range(0, len(ids), window):
                span = slice(start, start + window)
                yield token_texts[span], ids[span], spelling_costs[span]

    def line_scores(self, lines: Sequence[str]) -> dict[str, list[Any]]:
        """Score each line independently, with its line end, and return the results as columns."""
        line_ids = [self.tokenizer.encode(line + "\n") for line in lines]
        encoded = Ragged.from_lists([[self.tokenizer.line_end, *ids.tolist()] for ids in line_ids])
        counts, totals = encoded.lengths() - 1, np.zeros(len(lines))
        remaining = np.argsort(-counts, kind="stable")
        while len(remaining):
            rows, remaining = np.split(remaining, [max(1, _LINE_TOKENS // counts[remaining[0]])])
            ids = encoded.padded(rows).astype(np.int64)
            batch_log_probs = self.network.score_targets(ids[:, :-1], ids[:, 1:], None)[0].astype(np.float64)
            for row, line, log_probs in zip(rows, ids, batch_log_probs, strict=True):
                log_probs = log_probs[: counts[row]]
                totals[row] = (
                    self.mixture.mix(log_probs, line[: counts[row] + 1]) if self.mixture else log_probs
                ).sum()
        totals -= self._sum_spelling_costs(lines, line_ids)
        return {
            "line": list(lines),
            "tokens": counts.tolist(),
            "log_probability": totals.tolist(),
            "perplexity": [perplexity_of(loss) for loss in (-totals / counts).tolist()],
        }

    def _sum_spelling_costs(self, lines: Sequence[str], line_ids: list[np.ndarray]) -> np.ndarray:
        """Return each line's total cost of spelling its unknown tokens."""
        costs = self.tokenizer.spelling_costs
        if isinstance(self.tokenizer, VocabularyTokenizer):  # one call for all lines is many times faster
            starts = np.cumsum([0, *map(len, line_ids[:-1])])
            return np.add.reduceat(costs("\n".join(lines) + "\n", np.concatenate(line_ids)), starts)
        return np.array([costs(line, ids).sum() for line, ids in zip(lines, line_ids, strict=True)])

    def describe_unknown_tokens(self, prompt: str) -> str | None:
        """Return a warning that lists the prompt's out-of-vocabulary tokens, or None if it has none."""
        tokenizer = self.tokenizer
        if tokenizer.kind == "bpe":
            return None
        ids = tokenizer.encode(prompt, whole=False)
        pairs = zip(split(tokenizer.kind, prompt, whole=False), ids, strict=True)
        unknown_tokens = dict.fromkeys(
            token for token, token_id in pairs if token_id == tokenizer.unknown and token != UNKNOWN
        )
        if not unknown_tokens:
            return None
        return f"The model does not know {quote_all(unknown_tokens)} in the prompt, and reads {UNKNOWN}."

    def continuation(
        self,
        prompt: str,
        tokens: int,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> Iterator[str]:
        """Generate `tokens` tokens after a prompt, and yield the text of each."""
        for name, value, is_valid, expected in (
            ("The number of tokens", tokens, tokens >= 0, "0 or more"),
            ("The temperature", temperature, 0 <= temperature < math.inf, "0 or more"),
            ("Top-k", top_k, top_k is None or top_k >= 1, "1 or more"),
            ("Top-p", top_p, 0 < top_p <= 1, "above 0 and at most 1"),
            ("The seed", seed, seed is None or seed >= 0, "0 or more"),
        ):
            if not is_valid:
                raise PacelineError(f"{name} is {value}, but it should be {expected}.")
        tokenizer = self.tokenizer
        stream = Stream(self._generation_backend, self.tokenizer.line_end, self.mixture)
        ids = tokenizer.encode(prompt, whole=False)
        if warning := self.describe_unknown_tokens(prompt):
            notices.warn(warning)
        for start in range(0, len(ids), WINDOW):
            if start:
                yield ""  # a server can handle other requests while a long prompt is read
            stream.score(ids[start : start + WINDOW])
        rng, decode = np.random.default_rng(seed), tokenizer.writer(prompt)
        for _ in range(tokens):
            probs = stream.predict_next()
            probs[tokenizer.non_text_ids] = 0
            token = sample_token(probs, temperature, top_k, top_p, rng)
            stream.accept(token)
            yield decode(token)


def sample_token(
    probs: np.ndarray, temperature: float, top_k: int | None, top_p: float, rng: np.random.Generator
) -> int:
    """Sample a token id with temperature, top-k and top-p (nucleus) sampling."""
    if temperature == 0:
        return int(probs.argmax())
    weights = probs if temperature == 1 else (probs / probs.max()) ** (1 / temperature)
    if not top_k and top_p == 1:
        return _find_quantile(weights, rng.random())
    # Sorting is slow, so weights that are too small to be kept are left out first.
    kth_largest = np.partition(weights, -top_k)[-top_k] if top_k and top_k < len(weights) else 0
    total = weights.sum(dtype=np.float64)
    candidates = np.flatnonzero(weights >= (kth_largest if top_k else (1 - top_p) * total / len(weights)))
    order = candidates[np.argsort(-weights[candidates], kind="stable")[:top_k]]
    sums = weights[order].cumsum(dtype=np.float64)
    last_kept = sums[:-1].searchsorted(top_p * (sums[-1] if top_k else total))
    return int(order[sums.searchsorted(rng.random() * sums[last_kept], side="right")])


def _find_quantile(weights: np.ndarray, quantile: float) -> int:
    """Return the index at which the cumulative weight passes `quantile` of the total.

    It finds the block first, since a cumulative sum of the whole vocabulary is slow.
    """
    sums = np.add.reduceat(weights, np.arange(0, len(weights), _SAMPLING_BLOCK)).cumsum(dtype=np.float64)
    block = int(sums.searchsorted(point := quantile * sums[-1], side="right"))
    before = sums[block - 1] if block else 0.0
    inner = weights[block * _SAMPLING_BLOCK : (block + 1) * _SAMPLING_BLOCK].cumsum(dtype=np.float64)
    return block * _SAMPLING_BLOCK + int(
        inner.searchsorted((point - before) / (sums[block] - before) * inner[-1], side="right")
    )
