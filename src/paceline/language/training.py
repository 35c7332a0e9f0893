"""A language model, made ready to train."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors.numpy

from paceline import notices
from paceline.config.schema import Config
from paceline.data.windows import LanguageBatches, TokenWindows
from paceline.engine.devices import Placement
from paceline.engine.ranks import Ranks
from paceline.engine.task import Batches
from paceline.errors import PacelineError, counted
from paceline.language.kneser_ney import KneserNey
from paceline.language.passages import Tokens, count_tokens, tokenize, tokenizer_for
from paceline.language.stream import Mixture, fit_shares, score_in_streams
from paceline.language.task import LanguageTask
from paceline.language.tokenizers import load_tokenizer
from paceline.language.trained import NGRAMS, TOKENIZER, LanguageModel
from paceline.metrics.perplexity import Perplexity
from paceline.rows.dataset import Sources
from paceline.rows.network.backend import TorchLanguage
from paceline.run import warm_start
from paceline.run.family import Files, Scores
from paceline.run.saved import SavedModel, model_settings
from paceline.workflows.language_data import passages

BLOCK_TOKENS = 1 << 18
SAMPLE_TOKENS = {"word": 30, "bpe": 40, "char": 120}


class LanguageSetup:
    kind = "language"

    def __init__(self, config: Config, sources: Sources, files: Files | None) -> None:
        assert config.language
        self.config, self.language = config, config.language
        self.unit = {"word": "words", "char": "characters", "bpe": "tokens"}[self.language.tokenizer]
        texts = passages(sources, config.data.valid, self.language.tokenizer)
        self._start = None if files else sources.start
        given = files or (self._start.files if self._start else None)
        self.tokenizer = (
            load_tokenizer(given[TOKENIZER]) if given else tokenizer_for(texts["train"], self.language)
        )
        self.tokens = {split: tokenize(text, self.tokenizer) for split, text in texts.items()}
        for split, tokens in self.tokens.items():
            if not len(tokens.ids):
                raise PacelineError(
                    f"{texts[split].corpus.name}: there is no text for data.{split}. Give more."
                )
        ids, words = self.tokens["train"].ids, len(self.tokenizer.tokens)
        try:
            windows = TokenWindows(ids, config.train.batch_size, self.language.window)
        except PacelineError as error:
            raise PacelineError(
                f"{texts['train'].corpus.name}: {error} (train.batch_size, language.window)"
            ) from None
        self.counts = count_tokens(ids, words)
        self._batches = LanguageBatches(windows, self.counts, self.language.sampled_words, config.train.seed)
        self.files = files or {TOKENIZER: self.tokenizer.to_json().encode()}
        if self.language.ngrams and not files:
            self.files[NGRAMS] = safetensors.numpy.save(
                KneserNey.fit(ids, words, self.language.ngrams).tables
            )
        if config.evaluate.train_sample:
            self.tokens["train_sample"] = Tokens(ids[: config.evaluate.train_sample], 0)
        self.splits = [split for split in self.tokens if split != "train"]
        sizes = ", ".join(f"{len(self.tokens[split].ids):,} {split}" for split in texts)
        notices.inform(f"{self.unit.capitalize()}: {sizes}; a vocabulary of {counted(words, 'token')}.")
        self._reader: tuple[Any, LanguageModel] | None = None

    def build(self, fresh: bool) -> LanguageTask:
        model = LanguageTask(self.language, self.counts)
        if fresh and self.config.start_from and self._start:
            warm_start.load_weights(model, self.config.start_from, self._start, None)
        warm_start.freeze(model, self.config.freeze.all_but)
        return model

    def batches(self, model: Any, placement: Placement) -> Batches:
        return self._batches

    def score(
        self, model: Any, split: str, ranks: Ranks, fitted: dict[str, Any] | None, final: bool
    ) -> Scores:
        return ranks.from_first(lambda: self._score(model, split, fitted, final))

    def samplers(self, model: Any) -> dict[str, Callable[[], dict[str, Any]]]:
        tokens = SAMPLE_TOKENS[self.tokenizer.kind]
        return {
            "sample": lambda: {
                "text": self._model(model, {}).generate(tokens=tokens, seed=self.config.train.seed)
            }
        }

    def analyse(self, model: Any, scores: dict[str, Scores]) -> dict[str, Any]:
        reader = self._model(model, scores["valid"].fitted if "valid" in scores else {})
        split = next(name for name in ("test", "valid", "train") if name in self.tokens)
        ids, write = self.tokens[split].ids, self.tokenizer.writer()
        shown = ids[: 8 * SAMPLE_TOKENS[self.tokenizer.kind]]
        unigrams = np.log((self.counts + 1) / (self.counts + 1).sum())
        return {
            "split": split,
            "unigram_loss": -float(count_tokens(ids, len(unigrams)) @ unigrams) / len(ids),
            "block_losses": scores[split].details if split in scores else [],
            "surprise": [
                [write(int(i)), -score] for i, score in zip(shown, reader._stream().score(shown), strict=True)
            ],
            "samples": [
                reader.generate(tokens=SAMPLE_TOKENS[self.tokenizer.kind], temperature=0.8, seed=seed)
                for seed in (1, 2)
            ],
        }

    def _model(self, model: LanguageTask, fitted: dict[str, Any]) -> LanguageModel:
        if self._reader is None or self._reader[0] is not model:
            saved = SavedModel(self.kind, model_settings(self.config), self.files)
            self._reader = model, LanguageModel(saved, TorchLanguage(model.network), self.tokenizer)
            self._unfitted = self._reader[1]._mixture
        reader = self._reader[1]
        if mixture := self._unfitted:
            reader._mixture = dataclasses.replace(
                mixture, shares=np.array(fitted.get("ngram_shares", mixture.shares))
            )
        return reader

    def _score(self, model: LanguageTask, split: str, fitted: dict[str, Any] | None, final: bool) -> Scores:
        streams = 1 if final else self.config.evaluate.streams
        tokens, mixture = self.tokens[split], self._model(model, fitted or {})._mixture
        ids = np.concatenate([np.array([self.tokenizer.line_end], tokens.ids.dtype), tokens.ids])
        scores = score_in_streams(TorchLanguage(model.network), ids, streams)
        if mixture:
            if fitted is None:
                shares = fit_shares(mixture.ngrams, scores[:BLOCK_TOKENS], ids[: BLOCK_TOKENS + 1])
                mixture, fitted = Mixture(mixture.ngrams, shares), {"ngram_shares": shares.tolist()}
            for start in range(0, len(scores), BLOCK_TOKENS):
                context = ids[max(0, start - mixture.ngrams.order) : start + BLOCK_TOKENS + 1]
                scores[start : start + BLOCK_TOKENS] = mixture.mix(
                    scores[start : start + BLOCK_TOKENS], context
                )
        totals = Perplexity(self.tokenizer.unknown, self.tokenizer.kind != "word")
        totals.add(tokens.ids, scores, tokens.text_bytes)
        # Neighbouring tokens are not independent, so the report's interval comes from long blocks.
        blocks = [-float(block.mean()) for block in np.array_split(scores, min(40, len(scores)))]
        return Scores(totals.result(), totals.result(), fitted or {}, streams == 1, blocks)
