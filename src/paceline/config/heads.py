"""Define the settings of the targets, which are the columns that a model predicts."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from paceline.config.encoders import Custom
from paceline.config.section import Count, NonNegative, Section, Share


def _make_loss_validator(*names: str) -> Any:
    """Return a validator that accepts one of `names`, or a custom loss given as `module:Class`."""

    def check(loss: str) -> str:
        if loss not in names and ":" not in loss:
            raise ValueError(f"should be {', '.join(names)} or a class of your own as module:Class")
        return loss

    return AfterValidator(check)


def parse_threshold_rule(text: str) -> tuple[str, float]:
    """Parse a rule such as "precision>=0.8" or "cost=20" into its name and number, which is 0 for "f1"."""
    if (rule := "".join(text.lower().split())) == "f1":
        return "f1", 0.0
    match = re.fullmatch(r"(?:(precision|recall)(?:>=|≥)|(cost|top)=)(\d*\.?\d+)(%?)", rule)
    number = float(match[3]) / (100 if match[4] else 1) if match else 0.0
    if not match or not 0 < number <= (1e9 if match[2] == "cost" else 1):
        raise ValueError(
            "should be a probability between 0 and 1, f1, cost=20, top=0.05, or a rule such as "
            "precision>=0.8 or recall>=0.9, which needs quotes in a shell"
        )
    return match[1] or match[2], number


def _validate_threshold(threshold: float | str | None) -> float | str | None:
    """Return `threshold` if it is None, a probability or a valid rule, and raise ValueError otherwise."""
    if threshold is not None and not (isinstance(threshold, float) and 0 < threshold < 1):
        parse_threshold_rule(str(threshold))
    return threshold


class HeadSettings(Section):
    """The settings shared by all heads."""

    weight: NonNegative = 1.0
    """The weight of this target's mean loss in the total loss."""


class LayerHead(HeadSettings):
    """A head that is a single layer on top of the trunk."""

    layer: Literal["linear", "none"] | Custom = "linear"
    """The layer that maps the trunk's output to logits or predicted numbers. With `none`, the trunk's output
    is used as it is."""


class CategoryHead(LayerHead):
    """Binary or multiclass classification: one class for each row."""

    type: Literal["category"] = "category"
    loss: Annotated[str, _make_loss_validator("cross_entropy", "l1", "l2")] = "cross_entropy"
    """The loss: `cross_entropy`, `module:Class`, or `l1` or `l2` between the logits and a one-hot label."""
    smoothing: Share = 0.0
    """Label smoothing: the fraction of each label that is spread over all classes in training."""
    class_weights: Literal["balanced"] | dict[str, NonNegative] | None = None
    """The weight of each class's rows in the training loss. `balanced` gives every class the same total
    weight."""
    first_label: int | None = None
    """The lowest label, when labels are integers. A label outside the range is then an error."""
    classes: Annotated[int, Field(ge=2)] | None = None
    """The number of classes from `first_label` on. By default, up to the highest label in training."""
    positive: str | None = None
    """The positive class in binary classification. By default, the rarer one. It can be changed after
    training."""
    threshold: Annotated[float | str | None, AfterValidator(_validate_threshold)] = None
    """The decision threshold: the probability from which the positive class is predicted, instead of 0.5.
    With `f1`, `precision>=0.8`, `recall>=0.9`, `cost=20` (a miss costs 20 false alarms) or `top=0.05` (the 5%
    most likely) it is tuned on the held-out rows. It can be changed after training."""
    min_confidence: Annotated[float, Field(ge=0, le=1)] | None = None
    """The confidence below which it abstains, and predicts no class. It can be changed after training."""
    metrics: (
        list[Literal["accuracy", "macro_f1", "roc_auc", "average_precision", "precision", "recall", "f1"]]
        | None
    ) = None
    """The metrics to report besides the loss. By default, all that apply."""


class MultilabelHead(LayerHead):
    """Multilabel classification: any number of classes for each row."""

    type: Literal["multilabel"] = "multilabel"
    separator: str | None = None
    """The separator between the labels in a cell. Use `json` for lists, or `one-hot` for a 0 or 1 for each
    label. By default it is detected."""
    loss: Annotated[str, _make_loss_validator("cross_entropy", "l1", "l2")] = "cross_entropy"
    """The loss: binary `cross_entropy`, `l1`, `l2` or `module:Class`."""
    smoothing: Share = 0.0
    """Label smoothing: how far each 0 or 1 is moved towards 0.5 in training."""
    class_weights: Literal["balanced"] | dict[str, NonNegative] | None = None
    """The weight of each label's positive examples in the training loss."""
    min_confidence: Annotated[float, Field(ge=0, le=1)] | None = None
    """The confidence below which it abstains, and predicts nothing. It can be changed after training."""
    metrics: list[Literal["micro_f1", "macro_f1"]] | None = None
    """The metrics to report besides the loss. By default, all."""


class NumberHead(LayerHead):
    """Regression: one number for each row."""

    type: Literal["number"] = "number"
    loss: Annotated[str, _make_loss_validator("l1", "l2", "poisson", "tweedie", "quantile")] = "l2"
    """The loss: `l2`, `l1`, `quantile` or `module:Class`, in units of the training labels' standard
    deviation, or the deviance `poisson` for counts or `tweedie` for amounts, in units of their mean."""
    quantile: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The quantile that the `quantile` loss predicts."""
    power: Annotated[float, Field(gt=1, lt=2)] = 1.5
    """The power of the `tweedie` loss. Near 1 it is like Poisson's, and near 2 like the gamma's."""
    metrics: list[Literal["rmse", "mae", "r2"]] | None = None
    """The metrics to report besides the loss. By default, all."""

    @property
    def tweedie_power(self) -> float | None:
        """The power of the deviance, or None if the loss is not one."""
        return {"poisson": 1.0, "tweedie": self.power}.get(self.loss)


LSTM_KEYS = (
    "source_words",
    "embedding",
    "hidden",
    "vocabulary",
    "min_count",
    "dropout",
    "vectors",
    "repeats",
)
"""These settings of a text head apply only to its LSTM decoder."""


class TextHead(HeadSettings):
    """Text generation: a title or short summary, generated from one text input."""

    type: Literal["text"] = "text"
    source: str | None = None
    """The input that the decoder attends to. By default, the first text input."""
    decoder: Literal["lstm", "pretrained"] = "lstm"
    """An LSTM that can copy from the source, or the decoder of the source's pretrained model. Of the settings
    below, only `max_words`, `beams` and `metrics` apply to a pretrained decoder."""
    source_words: Count = 120
    """The number of words at the start of the source that can be attended to and copied."""
    embedding: Count = 128
    """The size of each word embedding."""
    hidden: Count = 128
    """The hidden size of the LSTM."""
    vocabulary: Count = 20_000
    """The maximum size of the output vocabulary: the words that can be generated without copying."""
    min_count: Count = 2
    """Words that occur fewer times than this in the training labels can only be copied."""
    max_words: Count = 30
    """The maximum length of the text. Longer labels are truncated in training, with a notice."""
    dropout: Share = 0.2
    """The dropout rate on the word embeddings and before the output layer."""
    vectors: str | None = None
    """A GloVe or word2vec text file that initialises the word embeddings. It sets `embedding`."""
    repeats: bool | None = None
    """Whether a word may be generated twice. By default, only if that is common in the training labels. Twice
    in a row is allowed only if the labels do that too."""
    beams: Count = 1
    """The beam width. With 1, decoding is greedy."""
    metrics: list[Literal["perplexity", "rouge_1", "rouge_l", "exact_match"]] | None = None
    """The metrics to report besides the loss. By default, all."""


class SpansHead(HeadSettings):
    """Span extraction: labelled parts of a text, such as named entities, slots or the value of a field."""

    type: Literal["spans"] = "spans"
    source: str | None = None
    """The text input that the spans are parts of. By default, the one that they fit."""
    field: bool | None = None
    """Whether each cell holds a value that is found in the text, and not a list of spans. An empty cell then
    means that the text has none. By default it is detected."""
    tokens: Literal["words", "characters"] = "words"
    """Where a span may start and end: between `words`, which in scripts without spaces are characters, or
    between any `characters`."""
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    """The confidence from which a span is predicted. By default, the one that is best for F1 on the held-out
    rows. It can be changed after training."""
    metrics: list[Literal["f1", "precision", "recall", "labels"]] | None = None
    """The metrics to report besides the loss. By default, all. `labels` is the first three for each label."""


class Calibrate(Section):
    """Calibration and decision rules, which are fitted on the validation rows."""

    temperature: bool = True
    """Apply temperature scaling to each target's logits, so that confidence matches accuracy."""
    thresholds: bool = True
    """Tune the probability above which each label of a multilabel target is predicted, instead of using
    0.5."""
    views: bool = True
    """Fit the weights of a hybrid encoder's n-grams and LSTM, instead of averaging them."""
    joint: bool = True
    """Where one target's label determines another's, predict them jointly if that does better in
    validation."""


Head = Annotated[
    CategoryHead | MultilabelHead | NumberHead | TextHead | SpansHead, Field(discriminator="type")
]


def pretrained_sources(heads: Mapping[str, Head]) -> dict[str, str]:
    """Return the source input of each text head that uses a pretrained decoder."""
    text_heads = {name: head for name, head in heads.items() if isinstance(head, TextHead)}
    return {
        name: head.source for name, head in text_heads.items() if head.decoder == "pretrained" and head.source
    }
