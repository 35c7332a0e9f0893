"""The interface that every kind of head implements, so that no other module checks the kind."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import numpy as np

from paceline.config.heads import Calibrate
from paceline.config.schema import Config
from paceline.config.user_config import UserConfig, Values
from paceline.data.cache import Arrays
from paceline.data.ragged import Ragged
from paceline.errors import PacelineError
from paceline.metrics import Metrics
from paceline.metrics.calibration import log_softmax
from paceline.metrics.intervals import Estimate, effective_sample_size
from paceline.metrics.thresholds import Counts
from paceline.rows.columns.base import Codec, ColumnSample, Dense, of_column
from paceline.rows.columns.features import Targets
from paceline.rows.columns.row_chunk import Cells
from paceline.rows.columns.summary import DataSummary
from paceline.run.family import RowScores
from paceline.run.record import Example, HeadDetails, Measure

NO_LABEL = -1
"""Ids below this stand for labels that were not in training, one id for each."""
SHOWN_EXAMPLES = 10
UNITS, PERIODS = "units", "periods"
"""The keys, in a batch of scored rows, of each row's group or cluster of duplicates, and its time block."""
SEGMENTS = "segments"
"""The key of each row's segment, in a batch that is scored by segment."""
FEW_UNITS = 1_000
"""Fitting a few parameters on more independent rows than this biases a metric by less than its last digit."""


def weights_of(batch: Dense) -> np.ndarray:
    """Return the sample weight of each row in a head's batch."""
    return batch["weights"] if "weights" in batch else np.ones(len(batch["labelled"]))


def count_units(batch: Dense, rows: np.ndarray) -> float:
    """Return the effective sample size of the masked rows of a head's batch, given weights and groups."""
    return effective_sample_size(weights_of(batch) * rows, batch.get(UNITS))


def labels_of(batch: Dense, head: str) -> Dense:
    """Return a head's arrays from a batch of scored rows, with each row's group and time block."""
    return of_column(batch, head) | {name: batch[name] for name in (UNITS, PERIODS) if name in batch}


@dataclass(frozen=True)
class HeadCalibration:
    """One head's temperature scaling and decision thresholds, fitted on held-out rows."""

    temperature: float | None = None
    thresholds: list[float] | None = None
    counts: Counts | None = None
    """The class counts at each candidate threshold, for binary classification."""
    effective_rows: list[float] | None = None
    """The effective sample size of each class. Earlier formats lack it, and use no safety margin."""
    bias: float | None = None
    """The offset of Platt scaling, which is added to the logit after the temperature divides it."""
    positive: int | None = None
    """The id of the positive class, which follows from the head's settings."""
    cut: float | None = None
    """The lowest log-odds at which the positive class is predicted. It also follows from the settings."""
    miss_cost: float = 0.0
    """How many false alarms a miss costs, if the threshold is chosen by cost."""


@dataclass(frozen=True)
class Decision:
    """One head's predictions for a batch, with their log-probabilities and confidence if it has classes."""

    chosen: np.ndarray
    """The predictions: class ids, a boolean matrix of labels, numbers, or texts."""
    log_probs: np.ndarray | None = None
    confidence: np.ndarray | None = None

    def only(self, rows: np.ndarray) -> "Decision":
        """Return the predictions for a subset of the rows."""
        parts = (self.log_probs, self.confidence)
        return Decision(self.chosen[rows], *(None if part is None else part[rows] for part in parts))

    def levels(self) -> np.ndarray:
        """Return each class's log-odds, or the number, as [rows, outputs]. Attributions add on this scale."""
        if self.log_probs is None:
            return self.chosen[:, None]
        return self.log_probs - np.log(-np.expm1(self.log_probs.clip(max=-1e-15)))

    def predicted_indices(self) -> np.ndarray:
        """Return the index of each row's predicted output among the columns of `levels`."""
        is_one_class = self.log_probs is not None and self.chosen.ndim == 1
        return self.chosen if is_one_class else self.levels().argmax(1)

    @staticmethod
    def among(logits: np.ndarray, chosen: np.ndarray, calibration: HeadCalibration) -> "Decision":
        """Build single-label predictions from logits and chosen class ids, with temperature scaling."""
        log_probs = log_softmax(logits / (calibration.temperature or 1.0))
        return Decision(chosen, log_probs, np.exp(log_probs[np.arange(len(chosen)), chosen]))


@dataclass(frozen=True)
class RowResults:
    """The evaluation results of one head for each row of a batch."""

    labelled: np.ndarray
    right: np.ndarray | None
    """Whether each prediction is correct. It is None for regression, where none is exact."""
    row_score: np.ndarray
    """Each row's score, where higher is better. Its mean is the main metric, or close to it."""
    mistaken: np.ndarray
    losses: np.ndarray | None = None
    compared: Dense = field(default_factory=dict)
    """The other per-row arrays that `compare` needs."""


@dataclass(frozen=True)
class ScoredRows:
    """One head's labelled rows of a split, from which the report's details are made."""

    decision: Decision
    batch: Dense
    weights: np.ndarray
    row_scores: np.ndarray
    accumulator: Any
    """The head's metric accumulator, filled from the whole split."""
    calibration: HeadCalibration


@dataclass(frozen=True)
class OutputOptions:
    """The optional outputs to add to each head's prediction."""

    top_k: int | None = None
    min_confidence: float | None = None
    explain: bool = False
    probabilities: bool = False
    interval: float | None = None

    def __post_init__(self) -> None:
        if self.top_k is not None and self.top_k < 1:
            raise PacelineError(f"Top-k is {self.top_k}, but it should be 1 or more.")
        if self.min_confidence is not None and not 0 <= self.min_confidence <= 1:
            raise PacelineError(
                f"The least confidence is {self.min_confidence}, but it should be from 0 to 1."
            )
        if self.interval is not None and not 0 < self.interval < 1:
            raise PacelineError(
                f"The interval's level is {self.interval:g}, but it should be between 0 and 1, such as 0.9."
            )


class MetricAccumulator(Protocol):
    """A metric accumulator: a dataclass of sums and counts, which `+` merges."""

    def result(self) -> Metrics:
        """Return the metrics, which include at least `loss` and `rows`."""


class Head(Codec):
    """A codec for a target column. Its batch has `labels` to train on, and a `labelled` mask."""

    measure: ClassVar[Measure]
    """The metric that the per-row scores in `RowResults` measure."""
    scoring_parts: ClassVar[tuple[str, ...]] = ()
    """The names of the arrays in its batch that only evaluation needs."""
    joins_mean_f1: ClassVar[bool] = False
    """Whether its `f1` counts in `mean_f1`, which selects the checkpoint if there are several such heads."""
    bulky_parts: ClassVar[tuple[str, ...]] = ()
    """The names of the arrays in its batch that nothing needs after `condense`, and that are not kept."""
    padding: ClassVar[Mapping[str, int]] = {}
    """The padding value of each variable-width array, where that is not 0."""
    supports_attribution: ClassVar[bool] = True
    """Whether it predicts probabilities or numbers, whose changes can be attributed to the inputs."""
    has_intervals: ClassVar[bool] = False
    """Whether it supports prediction intervals, for the number that its batch has under `values`."""

    def width(self) -> int:
        """Return the number of model outputs for each row."""
        return 1

    def check(self, name: str, settings: Any, is_validated: bool) -> None:
        """Raise if the settings do not suit the labels that the head was fitted on."""

    def with_sample_weights(self, cells: Cells, weights: np.ndarray) -> "Head":
        """Return a copy whose counts or means use sample weights, estimated from some training rows."""
        return self

    def encode_context(self, neighbour: Callable[[str], Cells]) -> Arrays:
        """Encode what the head needs from other columns, even for rows without labels."""
        return {}

    def label_ids(self, arrays: Arrays) -> Ragged | None:
        """Return each row's class ids, or None if the head has no classes."""
        return None

    def class_names(self) -> list[str]:
        return []

    def learnt_labels(self) -> list[str]:
        """Return the labels that have weights of their own, which a warm start can keep."""
        return self.class_names()

    def output_ids_in(self, source: "Head") -> list[int]:
        """Return where each of its outputs is among those of a warm start's source. A new one is negative."""
        return list(map(source.id_of, self.class_names()))

    def python_labels(self) -> list[Any]:
        """Return its classes in the type that the training table gave them."""
        return self.class_names()

    def class_counts(self) -> list[float]:
        """Return how many training rows have each class."""
        return []

    def with_classes(self, labels: list[str]) -> "Head":
        """Return a copy with additional classes, which no training row has."""
        return self

    def id_of(self, label: str) -> int:
        """Return a label's class id, which is negative if the label is not one of the classes."""
        return NO_LABEL

    def single_label_ids(self, arrays: Arrays) -> np.ndarray | None:
        """Return each row's class id if the head is single-label. One such head may determine another."""
        return None

    def condense(self, outputs: Dense, batch: Dense, inputs: Callable[[str], Dense]) -> Dense:
        """Return the network's outputs in a form small enough to keep. `inputs` gives an input's batch."""
        return outputs

    def scores(self, outputs: Dense, settings: Any) -> np.ndarray:
        """Return the model's outputs on the scale used for calibration and prediction: logits for classes."""
        return outputs["scores"].astype(np.float64)

    def targets(self, batch: Dense, settings: Any) -> Targets | None:
        """Return the targets for trees and the linear model, or None if only the network supports them."""
        return None

    def held_out_loss(self, scores: np.ndarray, batch: Dense, settings: Any) -> float | None:
        """Return the summed loss after calibration, or None if that cannot rank models for this head."""
        return None

    def calibrate(self, scores: np.ndarray, batch: Dense, allowed: Calibrate) -> HeadCalibration:
        """Fit the temperature and thresholds that `allowed` permits on held-out outputs."""
        return HeadCalibration()

    def needs_cross_fitting(self, batch: Dense, settings: Any) -> bool:
        """Return whether fitting ensemble weights and calibration on these rows would bias their metrics."""
        return count_units(batch, batch["labelled"]) < FEW_UNITS

    def apply_settings(self, calibration: HeadCalibration, settings: Any) -> HeadCalibration:
        """Return the calibration with the settings applied that may change after training."""
        return calibration

    def describe_shortfall(self, name: str, calibration: HeadCalibration, settings: Any) -> str | None:
        """Return a message if the threshold that the settings ask for cannot be reached."""
        return None

    def decide(self, scores: np.ndarray, batch: Dense, calibration: HeadCalibration) -> Decision:
        """Turn the model's outputs into calibrated predictions."""
        raise NotImplementedError

    def new_accumulator(self) -> MetricAccumulator:
        """Return an empty metric accumulator."""
        raise NotImplementedError

    def evaluate_rows(
        self, decision: Decision, outputs: Dense, batch: Dense, settings: Any, accumulator: Any
    ) -> RowResults:
        """Evaluate each row's prediction, and add the labelled rows to a metric accumulator."""
        raise NotImplementedError

    def result(self, accumulator: Any, calibration: HeadCalibration) -> Metrics:
        """Return the metrics from a filled accumulator."""
        return accumulator.result()

    @classmethod
    def comparison_scores(cls, row_scores: RowScores, compared: Dense) -> list[RowScores]:
        """Return per-row scores for each metric on which models are compared, starting with `row_scores`."""
        return [row_scores]

    def label_issue_scores(self, decision: Decision, batch: Dense) -> np.ndarray:
        """Return how suspect each row's label is: 1 if it is surely wrong, and 0 or less with no evidence."""
        return np.zeros(len(batch["labelled"]))

    def column_types(self, options: OutputOptions) -> dict[str, type]:
        """Return the type (str, bool, int, float or a list of spans) of each column, without `HEAD_`."""
        return {"predicted": float}

    def columns(self, decision: Decision, options: OutputOptions) -> Dense:
        """Return the values of the output columns that `column_types` lists."""
        return {"predicted": np.array(decision.chosen, object)}

    def json_values(self) -> list[Any] | None:
        """Return every value that the head can predict, or None if they cannot be listed."""
        return None

    def details(self, scored: ScoredRows) -> HeadDetails:
        """Return the data for the report's charts, computed from labelled rows."""
        return {}

    def estimates(self, scored: ScoredRows) -> dict[str, Estimate]:
        """Return the main metrics of some labelled rows, for computing their confidence intervals."""
        return {}

    def examples(self, scored: ScoredRows) -> np.ndarray:
        """Return the indices of the rows that the report shows, which by default are the worst."""
        return np.argsort(scored.row_scores, kind="stable")[:SHOWN_EXAMPLES]

    def describe_example(self, cells: Cells, predicted: Any) -> Example:
        """Return what the report shows of one row besides its cells and its prediction."""
        return {}


@dataclass(frozen=True)
class HeadKind:
    """The registry entry for a head `type`: its codec, and how to fit and configure it."""

    codec: type[Head]
    fit: Callable[[Any, ColumnSample], Head]
    """A function that fits the codec, given the head's settings and training data."""
    has_classes: bool = False
    is_stratified: bool = False
    """Whether splits should be stratified by this head's labels."""
    is_blended: bool = True
    """Whether its outputs are logits or numbers, which can be averaged over models and folds."""
    defaults: Callable[[DataSummary, str], Values] | None = None
    """A function that returns the default settings of the named head."""
    run_defaults: Callable[[DataSummary, list[str]], Values] | None = None
    """A function that returns, given all heads of this kind, defaults that override those of the inputs."""
    check: Callable[[Config, UserConfig, str], None] | None = None
    profiled_as: str | None = None
    """This and `check` mean the same as in `InputKind`."""
