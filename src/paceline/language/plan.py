"""The default config of a language model, chosen from its corpus."""

import math
from collections import Counter

from paceline.config import loading
from paceline.config.language import Recurrent
from paceline.config.user_config import Values, deep_merge
from paceline.errors import PacelineError
from paceline.language.dataset import TextDataset
from paceline.language.passages import fit_cached_tokenizer, split_passages, tokenize
from paceline.language.pretrained import plan as pretrained
from paceline.language.spelling import whitespace_cost
from paceline.language.tokenizers import UNKNOWN
from paceline.run.family import Plan

MAX_VALID_BYTES = 500_000
MAX_WORDS = 50_000
SMALL_VOCABULARY = 2000
MAX_COUNTED_TOKENS = 5_000_000
RECENT_TOKENS = 300
MAX_UNSEEN_WORDS = 0.02
"""A word model cannot write a word that it has not seen, so it suits only text with hardly any."""
MAX_CHAR_BYTES = 100_000
"""Up to about this size, characters model prose better than subwords do. They are always slower."""


def plan(dataset: TextDataset, preset: str) -> Plan:
    """Choose the validation split, tokenizer, network and schedule, and apply the user's settings on top."""
    user_config, corpus = dataset.user_config, dataset.corpora["train"]
    sample = next(iter(corpus.blocks()), "")
    if not (words := sample.split()):
        raise PacelineError(f"{corpus.name}: this corpus holds no text. Give a file that does.")
    choices = [f"{corpus.name}: {corpus.description}"]
    defaults: Values = {"preset": preset}
    start_settings = dataset.start.settings["language"] if dataset.start else {}
    is_pretrained = pretrained.is_requested(user_config, start_settings)
    if dataset.data.valid is None:
        max_valid_bytes = pretrained.MAX_VALID_BYTES if is_pretrained else MAX_VALID_BYTES
        valid_fraction = (
            0.0 if len(words) < 20 and len(sample) < 200 else min(0.1, max_valid_bytes / max(1, corpus.size))
        )
        defaults["data"] = {"valid": float(f"{valid_fraction:.1g}")}
        choices.append(f"Validating on the last {defaults['data']['valid']:.3g} of the text (data.valid).")
    if is_pretrained:
        return pretrained.plan(dataset, defaults, choices, start_settings)
    if user_config.get("language", "tokenizer") == "pretrained":
        raise PacelineError(
            f"{user_config.place(('language', 'tokenizer'))}: that tokenizer belongs to a pretrained "
            "model. Add --pretrained, or choose word, char or bpe."
        )
    if user_config.get("recipe"):  # a recipe is complete in itself
        return Plan(loading.resolve(defaults, user_config), choices)

    tokenizer = (
        start_settings.get("tokenizer")
        or user_config.get("language", "tokenizer")
        or _default_tokenizer(sample, corpus.size)
    )
    defaults["language"] = {"tokenizer": tokenizer}
    if tokenizer == "word":
        # The unknown word has to occur in training, or it would get no probability at all.
        needs_unknown = len(words) > 5000 and not _has_closed_vocabulary(Counter(words))
        defaults["language"] |= {"vocabulary": MAX_WORDS, "min_count": 2 if needs_unknown else 1}
    draft_config = loading.resolve(defaults | {"train": {"optimizer": {"type": "muon"}}}, user_config)
    assert draft_config.language
    text = split_passages(dataset, draft_config.data.valid, tokenizer)["train"]
    fitted_tokenizer = fit_cached_tokenizer(text, draft_config.language)
    size_defaults = _choose_defaults_by_size(
        len(tokenize(text, fitted_tokenizer)), len(fitted_tokenizer.tokens), preset
    )
    size_defaults["language"] |= start_settings  # a warm start has the network of the run that it starts from
    # One pass is validated once, exactly, in one stream. Each epoch of a longer run takes several, for speed.
    epochs = user_config.get("train", "epochs") or size_defaults["train"]["epochs"]
    size_defaults["evaluate"] = {"streams": 1 if epochs <= 1 else 16}
    if epochs >= 10 and not user_config.get("train", "patience"):
        size_defaults["evaluate"]["every"] = "2 epochs"
    config = loading.resolve(deep_merge(defaults, size_defaults), user_config)
    assert config.language
    model = config.language.model
    assert isinstance(model, Recurrent)
    ngrams = f", mixed with {config.language.ngrams}-grams (language.ngrams)" * bool(config.language.ngrams)
    choices.append(
        f"A {model.type} of {model.layers} x {model.hidden} (language.model) on {tokenizer} tokens "
        f"(language.tokenizer){ngrams}."
    )
    return Plan(config, choices)


def _default_tokenizer(sample: str, corpus_bytes: int) -> str:
    """Choose words where they lose next to nothing, and otherwise characters or subwords."""
    counts = Counter(sample.split())
    words, lines = counts.total(), sum(1 for line in sample.split("\n") if line.strip())
    if len(sample) > 15 * words or words < 1.5 * lines:  # a script without spaces, or a list of words
        return "char"
    if _has_closed_vocabulary(counts):
        return "word"
    # By Good and Turing, new text has as many unseen words as this one has words that occur once.
    unseen = sum(count == 1 for count in counts.values()) / words
    # White space that carries information, as indentation does, is lost between words.
    if unseen <= MAX_UNSEEN_WORDS and whitespace_cost(sample[:100_000]) < 0.01 * min(len(sample), 100_000):
        return "word"
    return "char" if max(corpus_bytes, len(sample)) <= MAX_CHAR_BYTES else "bpe"


def _has_closed_vocabulary(counts: Counter[str]) -> bool:
    """Tell whether rare words were already replaced with `<unk>`, as in Penn Treebank and WikiText."""
    return counts[UNKNOWN] >= max(2, 0.005 * counts.total())


def _choose_defaults_by_size(tokens: int, vocab_size: int, preset: str) -> Values:
    """Return the network and training defaults for a corpus and a vocabulary of these sizes."""
    level = ("fast", "balanced", "best").index(preset)
    million_tokens = tokens / 1e6
    if vocab_size > SMALL_VOCABULARY:
        hidden, epochs, dropout = (128, 256, 320)[level], (0.16, 2, 5)[level], (0.0, 0.1, 0.25)[level]
        batch, window, embedding = (48, 64, 64)[level], 32, None
    else:
        hidden, epochs, dropout = (192, 320, 512)[level], (1, 4, 10)[level], (0.0, 0.05, 0.15)[level]
        batch, window, embedding = 32, 64, 64
    # More passes gain nothing on a small corpus, however they are regularized.
    is_long_run = preset == "best" and vocab_size > SMALL_VOCABULARY and million_tokens >= 0.5
    if is_long_run:
        hidden, epochs, dropout = 384, 11, 0.32
    if million_tokens < 0.5:  # a small corpus needs more passes, and a smaller, more regularized network
        hidden = max(64, round(hidden * (2 * million_tokens) ** 0.25 / 32) * 32)
        epochs = min(4 * max(1, epochs), round(epochs * (2 * million_tokens) ** -0.4, 1))
        dropout = dropout + 0.1
        window = min(window, max(1, tokens // 8))
        batch = max(1, min(batch, round(batch * math.sqrt(2 * million_tokens)), tokens // (4 * window)))
    elif million_tokens > 2:  # a large one needs no second pass, and can fill a wider network
        hidden = min(2048, round(hidden * (million_tokens / 2) ** 0.2 / 64) * 64)
        epochs = max(min(1, epochs), round(epochs * 2 / million_tokens, 1))
        dropout = round(dropout * 2 / million_tokens, 2)
    muon_lr, adamw_lr = ((0.04, 0.02), (0.03, 0.012), (0.02, 0.01))[level]
    sampled_words = (512, 1024, 1024)[level] if vocab_size > SMALL_VOCABULARY else None
    return {
        "language": {
            "window": window,
            "sampled_words": sampled_words,
            "ngrams": (5 if vocab_size > SMALL_VOCABULARY else 6) if tokens <= MAX_COUNTED_TOKENS else None,
            "recent": RECENT_TOKENS * (1 if vocab_size > SMALL_VOCABULARY else 3),
            "model": {
                "hidden": hidden,
                "embedding": embedding,
                "dropout": dropout,
                "weight_drop": round(dropout / 2, 2) * is_long_run,
                "embedding_dropout": round(dropout / 6, 2) * is_long_run,
                "sparse": vocab_size > 20_000,
            },
        },
        "train": {
            "epochs": epochs,
            "batch_size": batch,
            "optimizer": {"type": "muon", "lr": muon_lr, "adamw_lr": adamw_lr, "weight_decay": 0.1},
            "schedule": {"type": "linear", "warmup": 20, "decay": 0.7},
        },
    }
