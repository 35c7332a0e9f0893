"""The default language model for a corpus."""

import math
from collections import Counter

from paceline.config import loading
from paceline.config.language import Recurrent
from paceline.config.user_config import Values, merged
from paceline.errors import PacelineError
from paceline.language.dataset import TextDataset
from paceline.language.passages import passages, tokenize, tokenizer_for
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
    stated, corpus = dataset.stated, dataset.corpora["train"]
    sample = next(iter(corpus.blocks()), "")
    if not (words := sample.split()):
        raise PacelineError(f"{corpus.name}: this corpus holds no text. Give a file that does.")
    choices = [f"{corpus.name}: {corpus.description}"]
    defaults: Values = {"preset": preset}
    before = dataset.start.settings["language"] if dataset.start else {}
    is_pretrained = pretrained.is_asked(stated, before)
    if dataset.data.valid is None:
        most = pretrained.MAX_VALID_BYTES if is_pretrained else MAX_VALID_BYTES
        share = 0.0 if len(words) < 20 and len(sample) < 200 else min(0.1, most / max(1, corpus.size))
        defaults["data"] = {"valid": float(f"{share:.1g}")}
        choices.append(f"Validating on the last {defaults['data']['valid']:.3g} of the text (data.valid).")
    if is_pretrained:
        return pretrained.plan(dataset, defaults, choices, before)
    if stated.get("language", "tokenizer") == "pretrained":
        raise PacelineError(
            f"{stated.place(('language', 'tokenizer'))}: that tokenizer belongs to a pretrained model. Add "
            "--pretrained, or choose word, char or bpe."
        )
    if stated.get("recipe"):  # a recipe is complete in itself
        return Plan(loading.resolve(defaults, stated), choices)

    tokenizer = (
        before.get("tokenizer")
        or stated.get("language", "tokenizer")
        or _default_tokenizer(sample, corpus.size)
    )
    defaults["language"] = {"tokenizer": tokenizer}
    if tokenizer == "word":
        # The unknown word has to occur in training, or it would get no chance at all.
        teach_unknown = len(words) > 5000 and not _has_closed_vocabulary(Counter(words))
        defaults["language"] |= {"vocabulary": MAX_WORDS, "min_count": 2 if teach_unknown else 1}
    first = loading.resolve(defaults, stated)
    assert first.language
    text = passages(dataset, first.data.valid, tokenizer)["train"]
    fitted = tokenizer_for(text, first.language)
    shaped = _by_shape(len(tokenize(text, fitted)), len(fitted.tokens), preset)
    shaped["language"] |= before  # a warm start has the network of the run that it starts from
    config = loading.resolve(_validated_often(merged(defaults, shaped), stated.get("train") or {}), stated)
    assert config.language
    model = config.language.model
    assert isinstance(model, Recurrent)
    choices.append(
        f"A {model.type} of {model.layers} x {model.hidden} (language.model) on {tokenizer} tokens "
        "(language.tokenizer)"
        + (
            f", mixed with {config.language.ngrams}-grams (language.ngrams)."
            if config.language.ngrams
            else "."
        )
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


def _by_shape(tokens: int, words: int, preset: str) -> Values:
    level = ("fast", "balanced", "best").index(preset)
    million = tokens / 1e6
    if words > SMALL_VOCABULARY:
        hidden, epochs, dropout = (128, 256, 320)[level], (0.25, 2, 5)[level], (0.0, 0.1, 0.25)[level]
        batch, window, rates = (48, 64, 64)[level], 32, ((0.04, 0.02), (0.03, 0.012), (0.02, 0.01))[level]
        embedding = None
    else:
        hidden, epochs, dropout = (192, 320, 512)[level], (1, 4, 10)[level], (0.0, 0.05, 0.15)[level]
        batch, window, rates = 32, 64, ((0.04, 0.02), (0.03, 0.012), (0.02, 0.01))[level]
        embedding = 64
    if million < 0.5:  # a small corpus needs more passes, and a smaller and more guarded network
        hidden = max(64, round(hidden * (2 * million) ** 0.25 / 32) * 32)
        epochs, dropout = min(4 * max(1, epochs), round(epochs * (2 * million) ** -0.4, 1)), dropout + 0.1
        window = min(window, max(1, tokens // 8))
        batch = max(1, min(batch, round(batch * math.sqrt(2 * million)), tokens // (4 * window)))
    elif million > 2:  # a large one needs no second pass, and can fill a wider network
        hidden = min(2048, round(hidden * (million / 2) ** 0.2 / 64) * 64)
        epochs, dropout = max(min(1, epochs), round(epochs * 2 / million, 1)), round(dropout * 2 / million, 2)
    sampled = (512, 1024, 1024)[level] if words > SMALL_VOCABULARY else None
    return {
        "language": {
            "window": window,
            "sampled_words": sampled,
            "ngrams": (4 if words > SMALL_VOCABULARY else 6) if tokens <= MAX_COUNTED_TOKENS else None,
            "recent": RECENT_TOKENS * (1 if words > SMALL_VOCABULARY else 3),
            "model": {"hidden": hidden, "embedding": embedding, "dropout": dropout, "sparse": words > 20_000},
        },
        "train": {
            "epochs": epochs,
            "batch_size": batch,
            "optimizer": {"type": "muon", "lr": rates[0], "adamw_lr": rates[1], "weight_decay": 0.1},
            "schedule": {"type": "linear", "warmup": 20, "decay": 0.7},
        },
    }


def _validated_often(defaults: Values, stated_train: Values) -> Values:
    """A run of one pass is validated once, exactly.

    A longer one is validated each epoch, in quick streams.
    """
    one_pass = (stated_train.get("epochs") or defaults["train"]["epochs"]) <= 1
    return merged(defaults, {"evaluate": {"streams": 1 if one_pass else 16}})
