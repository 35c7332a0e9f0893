"""The interface that every kind of input and head implements, so that no other module checks the kind."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from paceline.config.heads import Calibrate
from paceline.config.schema import Config
from paceline.config.user_config import UserConfig, Values
from paceline.data.cache import Arrays
from paceline.data.cells import arrow
from paceline.data.cells.text import format_cell
from paceline.data.ragged import Ragged
from paceline.errors import PacelineError
from paceline.metrics import Metrics
from paceline.metrics.calibration import log_softmax
from paceline.metrics.intervals import Estimate, effective_sample_size
from paceline.metrics.thresholds import Counts
from paceline.rows.columns.features import Sparse, Targets
from paceline.rows.columns.row_chunk import MAX_CHUNK_ROWS, Cells, ReadContext, RowFault
from paceline.rows.columns.summary import DataSummary
from paceline.run.family import RowScores
from paceline.run.record import Example, HeadDetails, Measure

if TYPE_CHECKING:
    from paceline.data.profile.table import ColumnProfile

T = TypeVar("T")

Dense = dict[str, np.ndarray]
"""A batch, or a predictor's outputs. A codec sees only its column's arrays, without the `COLUMN/` prefix."""
Predictor = Callable[[Dense], Dense]
"""A function from a batch to each head's outputs and each encoder's attention, keyed `COLUMN/part`."""
JsonSchema = dict[str, Any]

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


def of_column(arrays: Mapping[str, T], name: str) -> dict[str, T]:
    """Return the arrays whose keys are `name/part`, keyed by `part` alone."""
    prefix = f"{name}/"
    return {key[len(prefix) :]: array for key, array in arrays.items() if key[: key.rfind("/") + 1] == prefix}


@dataclass(frozen=True)
class ColumnSample:
    """The training cells and statistics of one column, on which its codec is fitted."""

    cells: Cells
    """The cells of all training rows, or of a sample if there are very many."""
    profile: "ColumnProfile"
    rows: int
    """The number of rows in the whole table, which the profile describes."""
    neighbour: Callable[[str], "ColumnSample"]
    """A function that returns the same data for another column."""
    inputs: Mapping[str, list[Any]] = field(default_factory=dict)
    """The fitted codecs of the inputs. They are given only when a head is fitted."""


@dataclass(frozen=True)
class Probe:
    """A generator of random dummy arrays, used to trace a network and to check its exported graph."""

    random: np.random.Generator
    rows: int
    length: int

    def ids(self, low: int, high: int, longest: int | None = None) -> np.ndarray:
        """Return random id sequences, padded with 0. The first has no padding, as in a real batch."""
        length = min(self.length, longest or self.length)
        lengths = np.concatenate([[length], self.random.integers(1, length + 1, self.rows - 1)])
        return self.random.integers(low, high, (self.rows, length)) * (np.arange(length) < lengths[:, None])

    def floats(self, *shape: int) -> np.ndarray:
        """Return uniform random numbers from 0 to 1, as [rows, *shape]."""
        return self.random.random((self.rows, *shape), np.float32)


class Codec:
    """A fitted encoder of one column.

    Subclasses are dataclasses. Their fields, which are JSON values and arrays, are all that is stored.
    """

    kind: ClassVar[str]
    """The codec's name in `columns.json`, which can never change."""
    free_axes: ClassVar[Mapping[str, list[str]]] = {}
    """The names of each array's dynamic axes in an exported graph, apart from the batch axis."""

    def encode(self, cells: Cells) -> Arrays:
        """Convert a column's cells to named arrays with one entry for each row."""
        raise NotImplementedError

    def collate(self, arrays: Arrays, rows: np.ndarray) -> Dense:
        """Return the given rows of the encoded arrays as a batch, padding the ragged ones."""
        return {name: a.padded(rows) if isinstance(a, Ragged) else a[rows] for name, a in arrays.items()}

    def probe(self, probe: Probe) -> Dense:
        """Return a random dummy batch of the arrays that the network reads when it predicts."""
        return {}


class Batching(enum.Enum):
    """How an input prefers training rows to be grouped into batches."""

    ANY = enum.auto()
    LIKE_LENGTHS = enum.auto()
    MIXED = enum.auto()


class BadValue(Exception):
    """A value in a request that its column cannot take."""

    def __init__(self, row: int, cause: str, too_large: bool = False) -> None:
        self.row, self.cause, self.too_large = row, cause, too_large

    @staticmethod
    def of(row: int, fault: RowFault) -> "BadValue":
        """Build the error for a request's row from the reason that its cell was rejected."""
        return BadValue(row, f"it {fault.cause}" + " Fix it, or send null." * fault.may_mean_missing)


class Input(Codec):
    """A codec for an input column. If a column has several, the first collates and parses JSON for all."""

    block: ClassVar[str | None] = None
    """The name of the array that it shares with similar columns, so that a wide table is cheap to batch."""
    padded: ClassVar[str | None] = None
    """The name of the ragged array whose lengths decide how much of a batch is padding."""
    batching: ClassVar[Batching] = Batching.ANY
    is_costly: ClassVar[bool] = False
    """Whether it is so slow to encode that it gets a cache entry of its own."""
    is_text: ClassVar[bool] = False
    """Whether it reads words, so that their importance can be measured by leaving some out."""
    batch_tokens: ClassVar[int | None] = None
    """The most padded entries in a batch for inference, if it never truncates a row."""

    def block_width(self) -> int:
        """Return how many columns this input fills in the array that it shares with others of its kind."""
        return 1

    def preload(self) -> None:
        """Load what `encode` loads on first use, so that a missing library stops a server at start-up."""

    def neighbours(self) -> list[str]:
        """Return the names of the other columns that this codec reads."""
        return []

    def model_features(self, batch: Dense) -> np.ndarray | Sparse | None:
        """Return the column's features for trees and the linear model, if it is in no shared `block`."""
        return None

    def chunk_share(self) -> float:
        """Return the fraction of a chunk's memory budget that one row takes."""
        return 0.0

    def scoring_rows(self) -> int:
        """Return the largest batch size for inference."""
        return 4096 if self.block else 256

    def graph_rows(self, batch: Dense) -> int:
        """Return how many rows of this batch an exported graph should take at once, at most."""
        return MAX_CHUNK_ROWS

    def trimmed(self, batch: Dense) -> Dense:
        """Return a slice of a batch without the padding that only the other rows needed."""
        return batch

    def json_schema(self) -> JsonSchema:
        """Return the JSON Schema of this input's field in a prediction request."""
        return {"type": ["string", "null"], "description": "Text."}

    def typical_value(self) -> str | None:
        """Return a typical cell value, or None if the fitted statistics do not give one."""
        return None

    def hashed(self) -> "Input":
        """Return an equivalent codec that holds only hashes of the values that may be rare.

        A fitted codec already does, unless a version before 0.3.0 stored it.
        """
        return self

    def public(self) -> "Input":
        """Return a codec whose warnings do not reveal to a client which rare values training saw."""
        return self

    def from_json(self, name: str, values: list[Any], reading: ReadContext) -> list[Any]:
        """Normalise one request's values, so that they mean the same in a batch with any other requests."""
        for row, value in enumerate(values):
            if isinstance(value, list | dict):
                kind = "a list" if isinstance(value, list) else "an object"
                raise BadValue(row, f"it is {kind}. Send one value.")
        return [format_cell(value) for value in values]

    def json_array(self, values: list[Any]) -> pa.Array:
        """Convert the values that `from_json` returned to an Arrow array."""
        return arrow.strings(values)

    def canonical_strings(self, cells: Cells) -> list[str] | None:
        """Return the values as canonical strings, or None if files and requests write them alike."""
        return None

    def explanation_columns(self, settings: Any) -> tuple[str, ...]:
        """Return the suffixes of the `INPUT_key_*` output columns that explain a prediction."""
        return ()

    def reasons(self, cells: Cells, outputs: Dense) -> list[dict[str, str]]:
        """Return each row's explanation, as a text for each suffix in `explanation_columns`."""
        raise NotImplementedError

    def attention(self, cells: Cells, outputs: Dense) -> list[Any] | None:
        """Return one row's sentences and words with their attention weights, for the report."""
        return None

    def knows_a_word(self, text: str) -> bool:
        """Return whether a text has a word that was common in training. Rare ones must not be given away."""
        return True

    def thumbnails(self, cells: Cells) -> list[str] | None:
        """Return one row as base64 JPEGs for the report, or None if it is shown as text."""
        return None


@dataclass(frozen=True)
class InputKind:
    """The registry entry for an input `type`: its codecs, and how to fit and configure them."""

    codecs: tuple[type[Input], ...]
    fit: Callable[[Any, ColumnSample], list[Input]]
    """A function that fits the codecs, given the input's settings and training data."""
    defaults: Callable[[DataSummary, list[str]], Values]
    """A function that returns the run's defaults, given the inputs of all kinds that share it."""
    check: Callable[[Config, UserConfig, str], None] | None = None
    """A function that raises if one input's settings conflict with the rest of the config."""
    hash_files: Callable[[Callable[[], Any]], str] | None = None
    """A function that hashes the files that the cells name, given a function that yields the cells."""
    screen: Callable[[Any, ColumnSample], list[Input]] | None = None
    """A stand-in for a slow or downloading `fit` in `check`. It fits only codecs that can reject a cell."""
    is_blended: bool = True
    """Whether trees or a linear model can read it, as it is encoded by default."""
    profiled_as: str | None = None
    """The profiler's type that its cells resemble, such as "number", if the profiler lacks this type."""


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
        return False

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
