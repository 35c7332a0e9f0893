"""Preparation of a text dataset for one config: its tokenizer, its n-grams and its cached token ids."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy

from paceline import notices
from paceline.config.language import Causal
from paceline.config.schema import Config
from paceline.data.array_batches import TokenWindows
from paceline.data.hub import load_pretrained_info
from paceline.errors import PacelineError, pluralize
from paceline.language import passages
from paceline.language.batches import LanguageBatches, ShuffledWindows
from paceline.language.dataset import TextDataset
from paceline.language.kneser_ney import KneserNey
from paceline.language.pretrained.tokenizer import PretrainedTokenizer
from paceline.language.scoring import Tokens
from paceline.language.tokenizers import Tokenizer, VocabularyTokenizer, count_text_tokens, load_tokenizer
from paceline.language.trained import ARCHITECTURE, NGRAMS, TOKENIZER
from paceline.metrics.texts import Perplexity
from paceline.run.saved import Files

UNITS = {"word": "words", "char": "characters", "bpe": "tokens"}


@dataclass(frozen=True)
class PreparedText:
    """The tokenizer, token ids and batches that training a language model needs."""

    dataset: TextDataset
    config: Config
    tokenizer: Tokenizer
    files: Files
    tokens: dict[str, Tokens]
    """The keys are "train" and any of "valid", "test" and "train_sample"."""
    counts: np.ndarray
    """This holds how often each token occurs in the training text."""
    batches: LanguageBatches | ShuffledWindows


def prepare(dataset: TextDataset, config: Config, files: Files | None) -> PreparedText:
    """Fit the tokenizer and n-grams, and tokenize each split. With saved `files`, nothing is refitted."""
    language = config.language
    assert language
    if config.data.valid:
        config.evaluate.require_among(Perplexity(None, False).result())
    texts = passages.split_passages(dataset, config.data.valid, language.tokenizer)
    saved_files = files or (dataset.start.files if dataset.start else None)
    if isinstance(language.model, Causal) and not files:
        info = load_pretrained_info(language.model.name, language.model.revision)
        saved_files = files = {
            TOKENIZER: PretrainedTokenizer.of(info).to_json().encode(),
            ARCHITECTURE: json.dumps(info.architecture).encode(),
        }
    if not saved_files:
        tokenizer = passages.fit_cached_tokenizer(texts["train"], language)
    elif isinstance(tokenizer := load_tokenizer(saved_files[TOKENIZER]), VocabularyTokenizer) and not files:
        # A warm start keeps the vocabulary, but the new text has other unknown words.
        tokenizer = tokenizer.for_corpus(count_text_tokens(tokenizer.kind, texts["train"].blocks()))
    tokens = {"train": Tokens(passages.tokenize(texts["train"], tokenizer), 0)}
    tokens |= {
        split: passages.tokenize_for_scoring(text, tokenizer)
        for split, text in texts.items()
        if split != "train"
    }
    for split, split_tokens in tokens.items():
        if not len(split_tokens.ids):
            raise PacelineError(f"{texts[split].corpus.name}: there is no text for data.{split}. Give more.")
    ids, vocab_size = tokens["train"].ids, len(tokenizer.tokens)
    counts = passages.count_tokens(ids, vocab_size)
    batch_size = config.train.batch_size
    seed = config.train.seed
    try:
        if isinstance(language.model, Causal):
            batches: Any = ShuffledWindows(ids, tokenizer.line_end, batch_size, language.window, seed)
        else:
            windows = TokenWindows(ids, batch_size, language.window)
            batches = LanguageBatches(windows, counts, language.sampled_words, seed)
    except PacelineError as error:
        name = texts["train"].corpus.name
        raise PacelineError(f"{name}: {error} (train.batch_size, language.window)") from None
    if not files:
        files = {TOKENIZER: tokenizer.to_json().encode()}
        if language.ngrams:
            files[NGRAMS] = safetensors.numpy.save(KneserNey.fit(ids, vocab_size, language.ngrams).tables)
    sizes = ", ".join(f"{len(split_tokens.ids):,} {split}" for split, split_tokens in tokens.items())
    notices.inform(
        f"{UNITS[tokenizer.kind].capitalize()}: {sizes}; a vocabulary of {pluralize(vocab_size, 'token')}."
    )
    if config.evaluate.train_sample:
        tokens["train_sample"] = passages.leading_tokens(
            texts["train"], tokenizer, config.evaluate.train_sample
        )
    return PreparedText(dataset, config, tokenizer, files, tokens, counts, batches)
