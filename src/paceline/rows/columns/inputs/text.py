"""The text input: its default encoder, that encoder's codecs, and its training defaults."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from paceline.config import encoders as settings
from paceline.config.inputs import DocumentInput, TextInput
from paceline.config.schema import Config
from paceline.config.user_config import UserConfig, Values, deep_merge
from paceline.data.cells.words import split_words
from paceline.data.hub import load_pretrained_info
from paceline.rows.columns.base import ColumnSample
from paceline.rows.columns.input_base import Input, InputKind
from paceline.rows.columns.inputs import pretrained_defaults
from paceline.rows.columns.inputs.compared_with import check_compared, comparison_defaults
from paceline.rows.columns.inputs.ngrams import Bag
from paceline.rows.columns.inputs.number import Numbers
from paceline.rows.columns.inputs.pretrained import Architecture, Subwords
from paceline.rows.columns.inputs.tokens import TokenFeatures
from paceline.rows.columns.inputs.words import Sentences, Words
from paceline.rows.columns.row_chunk import Cells
from paceline.rows.columns.summary import DataSummary

AUDITION_SHARE = 1 / 3
SHORT_TEXT, LSTM_MIN_ROWS = 80, 8_000
"""An LSTM adds to an ensemble where texts have at most this many characters, or from this many rows."""
MANY_CLASSES = 20
"""From this many outputs, each class has fewer rows, and an LSTM gains from more width and more epochs."""

COMPARED_CHARACTERS = 2_000
MEASURES = 13


@dataclass
class Overlaps(Numbers):
    """The codec for numeric features of a text's overlap with each of the `others`.

    A bag of n-grams cannot see the wording that two texts share.
    """

    kind = "overlaps"
    others: list[str]

    def neighbours(self) -> list[str]:
        return self.others

    def features(self, cells: Cells) -> list[np.ndarray]:
        assert cells.neighbour
        texts, others = cells.texts(), [cells.neighbour(name).texts() for name in self.others]
        measures = (np.array(list(map(_measure_overlap, texts, other)), float) for other in others)
        return [column for matrix in measures for column in matrix.reshape(-1, MEASURES).T]


def _measure_overlap(text: str, other: str) -> list[float]:
    """Return the share of each text's tokens that the other has, for each token set, and some word counts."""
    text_sets, other_sets = _extract_token_sets(text), _extract_token_sets(other)
    shares = [
        len(a & b) / max(1, len(side)) for a, b in zip(text_sets, other_sets, strict=True) for side in (a, b)
    ]
    unshared = text_sets[0] ^ other_sets[0]
    return [
        *shares,
        len(text_sets[0] - other_sets[0]),
        len(other_sets[0] - text_sets[0]),
        abs(len(text_sets[0]) - len(other_sets[0])),
        len(text_sets[0] & other_sets[0]),
        sum(word[0].isdigit() for word in unshared),
    ]


def _extract_token_sets(text: str) -> list[set[Any]]:
    """Return the sets of a text's words, word bigrams, stems of long words, and character trigrams."""
    words = split_words(text[:COMPARED_CHARACTERS], True)
    joined = " ".join(words)
    stems = {word[:5] for word in words if len(word) > 3}
    trigrams = set(zip(joined, joined[1:], joined[2:], strict=False))
    return [set(words), set(itertools.pairwise(words)), stems, trigrams]


def _fit(input_settings: TextInput | DocumentInput, sample: ColumnSample) -> list[Input]:
    others = getattr(input_settings, "compared_with", [])
    overlaps = [Overlaps({}, [], others).fit_scales(sample.cells)] if others else []
    return [*_fit_encoder_codecs(input_settings, sample), *overlaps]


def _fit_encoder_codecs(input_settings: TextInput | DocumentInput, sample: ColumnSample) -> list[Input]:
    cells, lowercase = sample.cells, input_settings.lowercase
    match encoder := input_settings.encoder:
        case settings.Ngrams():
            return [Bag.fit(cells, encoder, lowercase)]
        case settings.Lstm():
            return [Words.fit(cells, encoder, lowercase)]
        case settings.Hybrid():
            return [Bag.fit(cells, encoder.ngrams, lowercase), Words.fit(cells, encoder.lstm, lowercase)]
        case settings.Hierarchical():
            return [Sentences.fit_documents(cells, encoder, lowercase)]
        case settings.Tagger():
            return [TokenFeatures.fit(cells, encoder)]
        case settings.PretrainedText():
            card = load_pretrained_info(encoder.name, encoder.revision)
            subwords, architecture = Subwords.of(card, encoder), Architecture.of(card)
            if isinstance(encoder.tagger, settings.Tagger):
                return [TokenFeatures.fit(cells, encoder.tagger).with_subwords(subwords), architecture]
            ngrams = [Bag.fit(cells, settings.Ngrams(min_rows=2), lowercase)] if encoder.blended else []
            return [subwords, architecture, *ngrams]
        case settings.Custom():
            return [Words.fit(cells, settings.Lstm(min_count=2), lowercase)]


def _choose_defaults(summary: DataSummary, names: list[str]) -> Values:
    """Return the default encoder and training settings for the named text inputs."""
    preset = summary.preset
    encoders = {name: _choose_encoder(summary, name) for name in names}
    values: Values = {"inputs": {name: {"encoder": encoder} for name, encoder in encoders.items()}}
    values = deep_merge(values, comparison_defaults(summary.of_type("text"), most=3))
    if summary.is_table:
        return values

    resolved = {name: encoders[name] | summary.configured_encoder(name) for name in names}
    kinds = {encoder["type"] for encoder in resolved.values()}
    if pretrained := {name: encoder for name, encoder in resolved.items() if encoder["type"] == "pretrained"}:
        training = pretrained_defaults.training_defaults(summary, pretrained)
    elif "text" in summary.heads.values():
        length = summary.length(preset.lstm_decoder_epochs, 32, preset.lstm_decoder_min_steps, 10_000)
        training = _configure_training(length, 0.2)
    elif "hierarchical" in kinds:
        training = _configure_training(summary.length(preset.hierarchical_epochs, 16, 200, 5_000), 0.3)
    elif kinds == {"ngrams"}:
        is_long = all(map(summary.is_long, names))
        steps = preset.ngrams_min_steps_on_long_text if is_long else preset.ngrams_min_steps
        epochs = preset.ngrams_epochs
        if summary.is_blend:
            epochs, steps = preset.ngrams_epochs_in_ensemble, preset.ngrams_min_steps_in_ensemble
        training = _configure_training(summary.length(epochs, 64, steps, 20_000), 0.0)
        if is_long:  # so many n-grams fit any labels within an epoch, and then learn no more
            training["heads"] = {name: {"smoothing": 0.1} for name in summary.heads_of_type("category")}
    elif summary.is_blend and preset.is_short_lstm_run_in_ensemble:
        epochs = 3 if summary.outputs < MANY_CLASSES else 5
        training = _configure_training(summary.length(epochs, 128, 190, 40_000), 0.2, adamw_lr=5e-3)
    else:
        length = summary.length(preset.lstm_epochs, 64, preset.lstm_min_steps, 20_000)
        training = _configure_training(length, 0.2)
        if summary.members == ("network", "linear") and not summary.user_config.get("budget"):
            training = deep_merge(training, _plan_trial_run(summary, length))
    if summary.tabular:
        training["trunk"] = {"hidden": [256], "members": 2, "dropout": 0.1}
    return deep_merge(values, training)


def _configure_training(length: Values, dropout: float, adamw_lr: float = 3e-3) -> Values:
    """Return the settings for training a text encoder from scratch, given its epochs and batch size."""
    optimizer = {"type": "muon", "lr": 0.02, "adamw_lr": adamw_lr, "weight_decay": 0.02}
    return {
        "trunk": {"dropout": dropout},
        "train": length | {"optimizer": optimizer, "schedule": {"type": "linear", "warmup": 10}},
    }


def _plan_trial_run(summary: DataSummary, length: Values) -> Values:
    """Return settings that give the LSTM a short trial first, as it is slow and often adds little."""
    if summary.user_config.get("train", "epochs") or summary.user_config.get("train", "steps"):
        return {}
    steps = round(AUDITION_SHARE * length["epochs"] * summary.rows / length["batch_size"])
    return {"train": {"restarts": [steps]}, "blend": {"audition": True}}


def _choose_encoder(summary: DataSummary, name: str) -> Values:
    preset, is_long = summary.preset, summary.is_long(name)
    ngrams_only = is_long or not preset.uses_lstm or len(summary.inputs) > 3
    ngrams_only |= set(summary.heads.values()) == {"text"} or bool(summary.pair_encoder_input(name))
    if summary.is_blend and not preset.uses_several_lstms:
        has_several = len(summary.inputs) - len(summary.tabular) > 1
        ngrams_only |= summary.is_table or has_several or (summary.folds > 1 and summary.suits_folds)
        ngrams_only |= summary.column(name).mean_length > SHORT_TEXT and summary.rows < LSTM_MIN_ROWS
    kind = summary.configured_encoder(name).get("type") or ("ngrams" if ngrams_only else "hybrid")
    # With fewer dimensions than classes, a long text's irrelevant words drown the informative ones.
    widest = 256 if is_long else preset.ngrams_max_width
    ngrams = {
        "width": max(16, min(widest, 8 * -(-summary.outputs // 4))),
        "min_rows": 2 if is_long or summary.rows > 20_000 else 1,
        "dropout": 0.7 if is_long and summary.outputs < MANY_CLASSES else 0.3,
        "rate": 3.0,
    }
    words = {"dropout": 0.2, "word_dropout": 0.1, "sparse": True, "rate": 5.0, "min_count": 2}
    if summary.is_blend and preset.is_short_lstm_run_in_ensemble:
        words |= {"embedding": 64, "hidden": 48 if summary.outputs < MANY_CLASSES else 96, "rate": 10.0}
    elif summary.is_blend and summary.outputs < MANY_CLASSES:
        words |= {"embedding": 128, "hidden": 96}
    if kind == "pretrained":
        return pretrained_defaults.text_encoder(summary, name)
    by_kind: dict[str, Values] = {
        "ngrams": ngrams,
        "lstm": words,
        "hybrid": {"ngrams": ngrams, "lstm": words},
        "hierarchical": words | {"hidden": 64, "embedding": 96},
    }
    return {"type": kind, **by_kind.get(kind, {})}


def _check(config: Config, user_config: UserConfig, name: str) -> None:
    check_compared(config, user_config, name)
    pretrained_defaults.check_encoder(config, user_config, name)


_CODECS = (Bag, Words, Sentences, TokenFeatures, Subwords, Architecture, Overlaps)
KIND = InputKind(_CODECS, _fit, _choose_defaults, _check, screen=lambda settings, sample: [])
