"""Training of a language model: its network, its batches and its validation."""

import copy
from functools import partial
from typing import Any

import numpy as np

from paceline.config.language import Causal
from paceline.engine.loop import Scorer, Work
from paceline.engine.state import Progress
from paceline.language.backend import build_language_task, make_backend
from paceline.language.passages import count_tokens
from paceline.language.prepared import UNITS, PreparedText
from paceline.language.scoring import CorpusScores, score
from paceline.language.stream import score_in_streams
from paceline.language.trained import TrainedLanguage
from paceline.metrics import Metrics
from paceline.run import warm_start
from paceline.run.record import Analysis
from paceline.run.saved import SavedModel, model_settings
from paceline.run.session import Outcome, Scores
from paceline.run.training import TrainContext

BLOCK_TOKENS = 1 << 18
SCORING_COST = 0.55
"""Scoring a token with a pretrained model costs this fraction of training on it."""
SAMPLE_TOKENS = {"word": 30, "bpe": 40, "char": 120}


class LanguageTraining:
    """Sets up the training loop's work for a language model, and scores the result."""

    def __init__(self, prepared: PreparedText, context: TrainContext) -> None:
        config, language = prepared.config, prepared.config.language
        assert language
        self._prepared, self._ranks, self._streams = prepared, context.ranks, config.evaluate.streams
        task = context.built(config, partial(_build_task, prepared))
        self.saved = SavedModel("language", model_settings(config), prepared.files)
        self._unfitted_model = self._model = TrainedLanguage(
            self.saved, partial(make_backend, task, prepared.tokenizer), prepared.tokenizer
        )
        self._valid_result: CorpusScores | None = None
        scorers: dict[str, Scorer] = {
            "sample": lambda: {"text": self._sample(self._unfitted_model, 1.0, config.train.seed)}
        }
        if "train_sample" in prepared.tokens:
            scorers["train_sample"] = lambda: self._score("train_sample", self._streams).metrics
        validate = self._validate if "valid" in prepared.tokens else None
        is_pretrained = isinstance(language.model, Causal)
        sizes = {n: len(tokens.ids) for n, tokens in prepared.tokens.items()}
        scored_tokens = 2 * sizes.get("valid", 0) + sizes.get("test", 0)
        scoring_steps = SCORING_COST * scored_tokens / (config.train.batch_size * language.window)
        self.work = Work(
            task,
            prepared.batches,
            validate,
            scorers,
            unit=UNITS[prepared.tokenizer.kind],
            validates_initial=is_pretrained and validate is not None,
            scoring_steps=scoring_steps if is_pretrained else 0.0,
        )

    def conclude(self, progress: Progress) -> Outcome:
        """Score the validation and test splits in one stream, since several are faster but not exact."""
        scored = {}
        if "valid" in self._prepared.tokens:
            is_exact = progress.best_is_last and self._streams == 1
            scored["valid"] = (is_exact and self._valid_result) or self._score("valid", 1)
        if "test" in self._prepared.tokens:
            scored["test"] = self._score("test", 1)
        mixture = self._model.mixture if "valid" in scored else None
        scores = {split: Scores(result.metrics, result.metrics) for split, result in scored.items()}
        fitted = mixture.stored() if mixture else {}
        return Outcome(fitted, scores.get("valid"), scores.get("test"), partial(self._analyse, scored))

    def _validate(self) -> Metrics:
        self._valid_result = self._score("valid", self._streams)
        return self._valid_result.metrics

    def _score(self, split: str, streams: int) -> CorpusScores:
        """Score a split. Validation also fits the interpolation weights, which the other splits then use."""
        read = partial(self._compute_log_probs, streams=streams, fit=split == "valid")
        return self._ranks.from_first(
            lambda: score(self._model.tokenizer, [self._prepared.tokens[split]], read)
        )

    def _compute_log_probs(self, tokens: np.ndarray, streams: int, fit: bool) -> np.ndarray:
        """Return each token's interpolated log-probability. With `fit`, refit the mixture's weights first."""
        ids = np.concatenate([np.array([self._model.tokenizer.line_end], tokens.dtype), tokens])
        log_probs = score_in_streams(self._model.network, ids, streams)
        if fit and (mixture := self._model.mixture):
            self._model = copy.copy(self._model)  # samples keep the unfitted mixture
            self._model.mixture = mixture.fitted(log_probs[:BLOCK_TOKENS], ids[: BLOCK_TOKENS + 1])
        if mixture := self._model.mixture:
            for start in range(0, len(log_probs), BLOCK_TOKENS):
                block = slice(start, start + BLOCK_TOKENS)
                log_probs[block] = mixture.mix(
                    log_probs[block], ids[max(0, start + 1 - mixture.context_length) : block.stop + 1]
                )
        return log_probs

    def _sample(self, model: TrainedLanguage, temperature: float, seed: int) -> str:
        """Generate a short text from an empty prompt."""
        return "".join(model.continuation("", SAMPLE_TOKENS[model.tokenizer.kind], temperature, seed=seed))

    def _analyse(self, scored: dict[str, CorpusScores]) -> Analysis:
        """Return the report's data: a unigram baseline, losses by block and by token, and sample texts."""
        tokens, counts, model = self._prepared.tokens, self._prepared.counts, self._model
        split = next(name for name in ("test", "valid", "train") if name in tokens)
        ids, decode = tokens[split].ids, model.tokenizer.writer()
        shown = ids[: 8 * SAMPLE_TOKENS[model.tokenizer.kind]]
        unigram_log_probs = np.log((counts + 1) / (counts + 1).sum())
        spelling_costs = np.broadcast_to(tokens[split].spelling_costs, len(ids))
        token_counts = count_tokens(ids, len(counts))
        unigram_nats = spelling_costs.sum(dtype=np.float64) - token_counts @ unigram_log_probs
        token_losses = spelling_costs[: len(shown)] - model.stream().score(shown)
        return {
            "split": split,
            "unigram_loss": float(unigram_nats) / len(ids),
            "block_bits": scored[split].block_bits if split in scored else [],
            "block_losses": scored[split].block_losses if split in scored else [],
            "surprise": [
                [decode(int(i)), nats] for i, nats in zip(shown, token_losses.tolist(), strict=True)
            ],
            "samples": [self._sample(model, 0.8, seed) for seed in (1, 2)],
        }


def _build_task(prepared: PreparedText, fresh: bool) -> Any:
    """Build the task, and load a warm start's weights into it if the run is new."""
    config = prepared.config
    task = build_language_task(config, prepared.files, prepared.counts, fresh)
    if fresh and config.start_from and (start := prepared.dataset.start):
        warm_start.load_weights(task, config.start_from, start, {})
    return task
