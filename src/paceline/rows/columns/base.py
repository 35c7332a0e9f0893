"""What every kind of input and head has to answer. No other module asks which kind it has."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from paceline.config.heads import Calibrate
from paceline.config.schema import Config
from paceline.config.user_config import Stated, Values
from paceline.data.cache import Arrays
from paceline.data.cells import arrow
from paceline.data.cells.text import spell
from paceline.data.ragged import Ragged
from paceline.errors import PacelineError
from paceline.metrics import Metrics
from paceline.metrics.calibration import log_softmax
from paceline.metrics.intervals import Estimate, effective_count
from paceline.metrics.thresholds import Counts
from paceline.rows.columns.features import Sparse, Targets
from paceline.rows.columns.row_chunk import PIECE_ROWS, Cells, Fault, Reading
from paceline.rows.columns.summary import Shape
from paceline.run.family import Merits
from paceline.run.record import HeadDetails, Measure

if TYPE_CHECKING:
    from paceline.data.profile.table import ColumnProfile

T = TypeVar("T")

Dense = dict[str, np.ndarray]
"""A batch, or a predictor's outputs. A codec sees its own column's, named without the `COLUMN/`."""
Predictor = Callable[[Dense], Dense]
"""From a batch to each head's outputs and each encoder's attention, as `COLUMN/part`."""
JsonSchema = dict[str, Any]

NO_LABEL = -1
"""Ids below this stand for labels that were not in training, one id for each."""
SHOWN_EXAMPLES = 10
UNITS, PERIODS = "units", "periods"
"""In a batch of scored rows: each row's group or cluster of copies, and its block of time."""
FEW_UNITS = 1_000
"""A few parameters that are fitted on more units than this flatter a score by less than its last digit."""


def weights_of(batch: Dense) -> np.ndarray:
    """How much each row of a head's batch counts."""
    return batch["weights"] if "weights" in batch else np.ones(len(batch["labelled"]))


def count_units(batch: Dense, rows: np.ndarray) -> float:
    """Return how many independent rows of equal weight would say as much as these rows of a head's batch."""
    return effective_count(weights_of(batch) * rows, batch.get(UNITS))


def labels_of(batch: Dense, head: str) -> Dense:
    """Return a head's part of a batch of scored rows, with their units."""
    return of_column(batch, head) | {name: batch[name] for name in (UNITS, PERIODS) if name in batch}


def of_column(arrays: Mapping[str, T], name: str) -> dict[str, T]:
    return {key[len(name) + 1 :]: a for key, a in arrays.items() if key[: key.rfind("/") + 1] == f"{name}/"}


@dataclass(frozen=True)
class Observed:
    """What a column's codec is fitted on."""

    cells: Cells
    """Of training rows: all of them, unless they are very many."""
    profile: "ColumnProfile"
    rows: int
    """In the whole table, which the profile describes."""
    neighbour: Callable[[str], "Observed"]
    """The same for another column."""
    inputs: Mapping[str, list[Any]] = field(default_factory=dict)
    """For a head: the codecs of the inputs."""


@dataclass(frozen=True)
class Probe:
    """Made-up rows of some size, to trace a network with and to check its graph."""

    random: np.random.Generator
    rows: int
    length: int

    def ids(self, low: int, high: int, longest: int | None = None) -> np.ndarray:
        """Rows of unequal length, padded with 0. The first is full, as some row of a real batch is."""
        length = min(self.length, longest or self.length)
        lengths = np.concatenate([[length], self.random.integers(1, length + 1, self.rows - 1)])
        return self.random.integers(low, high, (self.rows, length)) * (np.arange(length) < lengths[:, None])

    def floats(self, *shape: int) -> np.ndarray:
        return self.random.random((self.rows, *shape), np.float32)


class Codec:
    """A dataclass whose fields, JSON values and arrays, are all that is stored."""

    kind: ClassVar[str]
    """Its name in `columns.json`, which can never change."""
    free_axes: ClassVar[Mapping[str, list[str]]] = {}
    """For an export: each array's axes after the rows that may have any size."""

    def encode(self, cells: Cells) -> Arrays:
        raise NotImplementedError

    def collate(self, arrays: Arrays, rows: np.ndarray) -> Dense:
        """Some encoded rows as a batch."""
        return {name: a.padded(rows) if isinstance(a, Ragged) else a[rows] for name, a in arrays.items()}

    def probe(self, probe: Probe) -> Dense:
        """A made-up batch of what the network reads when it predicts."""
        return {}


class Batching(enum.Enum):
    """Which rows an input wants together in training."""

    ANY = enum.auto()
    LIKE_LENGTHS = enum.auto()
    MIXED = enum.auto()


class BadValue(Exception):
    """A value in a request that its column cannot take."""

    def __init__(self, row: int, cause: str, too_large: bool = False) -> None:
        self.row, self.cause, self.too_large = row, cause, too_large

    @staticmethod
    def of(row: int, fault: Fault) -> "BadValue":
        return BadValue(row, f"it {fault.cause}" + " Mend it, or send null." * fault.may_mean_missing)


class Input(Codec):
    """A column that a model reads. Where it has several codecs, the first collates and reads JSON for all."""

    block: ClassVar[str | None] = None
    """Columns of one block share an array, so that a wide table is cheap to batch."""
    padded: ClassVar[str | None] = None
    """The ragged array whose length decides how much of a batch is padding."""
    batching: ClassVar[Batching] = Batching.ANY
    is_costly: ClassVar[bool] = False
    """Whether it is so slow to encode that it gets a cache entry of its own."""
    is_text: ClassVar[bool] = False
    """Whether it reads words, so that leaving some out tells their weight."""

    def block_width(self) -> int:
        """How many columns of its block it fills."""
        return 1

    def neighbours(self) -> list[str]:
        """The other columns that it reads."""
        return []

    def for_members(self, batch: Dense) -> np.ndarray | Sparse | None:
        """What trees and a linear model can read of a column that is in no block."""
        return None

    def piece_share(self) -> float:
        """The share of the memory for a piece that one row takes."""
        return 0.0

    def scoring_rows(self) -> int:
        """The most rows in a batch that is only predicted."""
        return 2048 if self.block else 256

    def graph_rows(self, batch: Dense) -> int:
        """The most rows of this batch that an exported graph should take at once."""
        return PIECE_ROWS

    def trimmed(self, batch: Dense) -> Dense:
        """Some rows of a batch, without the padding that only the others needed."""
        return batch

    def json_schema(self) -> JsonSchema:
        return {"type": ["string", "null"], "description": "Text."}

    def made_up(self) -> str | None:
        """A usual cell, if that follows from what was fitted."""
        return None

    def hashed(self) -> "Input":
        """Return a codec that encodes alike and spells out no value that may be rare.

        A fitted codec is such already, unless a version before 0.3.0 stored it.
        """
        return self

    def public(self) -> "Input":
        """Return a codec for remarks to strangers, which must not tell a rare value from an unseen one."""
        return self

    def from_json(self, name: str, values: list[Any], reading: Reading) -> list[Any]:
        """One request's values, in a form that means the same whichever requests they are batched with."""
        for row, value in enumerate(values):
            if isinstance(value, list | dict):
                raise BadValue(
                    row, f"it is {'a list' if isinstance(value, list) else 'an object'}. Send one value."
                )
        return [spell(value) for value in values]

    def json_array(self, values: list[Any]) -> pa.Array:
        """What `from_json` gave, as cells."""
        return arrow.strings(values)

    def plainly(self, cells: Cells) -> list[str] | None:
        """Its values in one spelling, where a file and a request may differ in theirs."""
        return None

    def reason_parts(self, settings: Any) -> tuple[str, ...]:
        """The columns, after `INPUT_key_`, with which it explains a prediction."""
        return ()

    def reasons(self, cells: Cells, outputs: Dense) -> list[dict[str, str]]:
        """Each row's text for each of those."""
        raise NotImplementedError

    def attention(self, cells: Cells, outputs: Dense) -> list[Any] | None:
        """For the report: one row's sentences and words with their weights."""
        return None

    def thumbnails(self, cells: Cells) -> list[str] | None:
        """For the report: one row as base64 JPEGs, unless it is shown as text."""
        return None


@dataclass(frozen=True)
class InputKind:
    """An input's `type`, before any codec is fitted."""

    codecs: tuple[type[Input], ...]
    fit: Callable[[Any, Observed], list[Input]]
    """From the input's settings."""
    defaults: Callable[[Shape, list[str]], Values]
    """Settings for the whole run, given the inputs of every kind that has this same function."""
    check: Callable[[Config, Stated, str], None] | None = None
    """Refuses settings of one input that do not go with the others."""
    hash_files: Callable[[Callable[[], Any]], str] | None = None
    """Where cells name files: a hash of their content, from a function that yields the cells."""
    screen: Callable[[Any, Observed], list[Input]] | None = None
    """In place of a `fit` that is slow or downloads, for `check`: only the codecs that can refuse a cell."""
    is_blended: bool = True
    """Whether trees or a linear model can read it, as it is encoded by default."""
    profiled_as: str | None = None
    """For a type that the profile does not know: the one whose cells its own are like, such as "number"."""


@dataclass(frozen=True)
class Adjustment:
    """What was fitted on held-out rows for one head."""

    temperature: float | None = None
    thresholds: list[float] | None = None
    counts: Counts | None = None
    """For two classes: what each threshold would give."""
    effective_rows: list[float] | None = None
    """How many independent rows each class's counts rest on. Earlier formats lack it, and use no margin."""
    positive: int | None = None
    cut: float | None = None
    """The least log-odds at which that class is predicted. These two follow from the head's settings."""


@dataclass(frozen=True)
class Decision:
    chosen: np.ndarray
    """Class ids, a boolean matrix of labels, numbers, or texts."""
    log_chances: np.ndarray | None = None
    confidence: np.ndarray | None = None

    def only(self, rows: np.ndarray) -> "Decision":
        parts = (self.log_chances, self.confidence)
        return Decision(self.chosen[rows], *(None if part is None else part[rows] for part in parts))

    def levels(self) -> np.ndarray:
        """[rows, outputs], on a scale where influences add up: each class's log-odds, or the number."""
        if self.log_chances is None:
            return self.chosen[:, None]
        return self.log_chances - np.log(-np.expm1(self.log_chances.clip(max=-1e-15)))

    def subjects(self) -> np.ndarray:
        """Which of those each row's prediction is about."""
        is_one_class = self.log_chances is not None and self.chosen.ndim == 1
        return self.chosen if is_one_class else self.levels().argmax(1)

    @staticmethod
    def among(scores: np.ndarray, chosen: np.ndarray, adjustment: Adjustment) -> "Decision":
        """For one class among several."""
        log_chances = log_softmax(scores / (adjustment.temperature or 1.0))
        return Decision(chosen, log_chances, np.exp(log_chances[np.arange(len(chosen)), chosen]))


@dataclass(frozen=True)
class Verdict:
    """How one head did on each row of a batch."""

    labelled: np.ndarray
    right: np.ndarray | None
    """None where a prediction is never quite right, as a number is not."""
    merit: np.ndarray
    """What its headline score is the mean of, or nearly so: higher is better."""
    mistaken: np.ndarray
    losses: np.ndarray | None = None
    compared: Dense = field(default_factory=dict)
    """What else `compare` needs of each row."""


@dataclass(frozen=True)
class Asked:
    """What a prediction should hold beyond each head's choice."""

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


class Tallied(Protocol):
    """A dataclass of sums and counts, which `+` merges."""

    def result(self) -> Metrics:
        """It has at least `loss` and `rows`."""


class Head(Codec):
    """A column that a model predicts. Its batch has `labels` to train on, and `labelled` for each row."""

    measure: ClassVar[Measure]
    """What a verdict's merits are."""
    scoring_parts: ClassVar[tuple[str, ...]] = ()
    """The arrays of its batch that training does not need."""
    padding: ClassVar[Mapping[str, int]] = {}
    """What fills those of its arrays that vary in width, where that is not 0."""
    has_levels: ClassVar[bool] = True
    """Whether it predicts chances or numbers, whose changes can be put down to the inputs."""
    has_intervals: ClassVar[bool] = False
    """Whether it predicts the number that its batch has under `values`."""

    def width(self) -> int:
        """How many scores a predictor gives it for each row."""
        return 1

    def check(self, name: str, settings: Any, is_validated: bool) -> None:
        """Refuses settings that do not suit the labels that it was fitted on."""

    def weighted(self, cells: Cells, weights: np.ndarray) -> "Head":
        """Return the head with what it has counted or averaged weighted, from a sample of training rows."""
        return self

    def encode_context(self, neighbour: Callable[[str], Cells]) -> Arrays:
        """What it needs of other columns, even where there are no labels."""
        return {}

    def label_ids(self, arrays: Arrays) -> Ragged | None:
        """Each row's classes, if it has classes."""
        return None

    def class_names(self) -> list[str]:
        return []

    def python_labels(self) -> list[Any]:
        """Return its classes in the type that the training table gave them."""
        return self.class_names()

    def class_counts(self) -> list[int]:
        """Return how many training rows have each class."""
        return []

    def with_classes(self, labels: list[str]) -> "Head":
        """The same head with more classes, which no training row has."""
        return self

    def id_of(self, label: str) -> int:
        """Below 0 for what is no class of its own."""
        return NO_LABEL

    def sole_classes(self, arrays: Arrays) -> np.ndarray | None:
        """Each row's class, if it has just one. Such heads may imply each other."""
        return None

    def scores(self, outputs: Dense, settings: Any) -> np.ndarray:
        """Its outputs on the scale that they are calibrated and decided on."""
        return outputs["scores"].astype(np.float64)

    def targets(self, batch: Dense, settings: Any) -> Targets | None:
        """What trees and a linear model should learn, or None if only the network can serve this head."""
        return None

    def held_out_loss(self, scores: np.ndarray, batch: Dense, settings: Any) -> float | None:
        """The summed loss once they are calibrated, or None if that cannot tell scores apart."""
        return None

    def calibrate(self, scores: np.ndarray, batch: Dense, allowed: Calibrate) -> Adjustment:
        return Adjustment()

    def needs_cross_fitting(self, batch: Dense, settings: Any) -> bool:
        """Whether weights and calibration that were fitted on these rows would flatter their own score."""
        return False

    def settled(self, adjustment: Adjustment, settings: Any) -> Adjustment:
        """With what follows from the settings that may change after training."""
        return adjustment

    def shortfall(self, name: str, adjustment: Adjustment, settings: Any) -> str | None:
        """What those settings ask for and cannot have."""
        return None

    def decide(self, scores: np.ndarray, batch: Dense, adjustment: Adjustment) -> Decision:
        raise NotImplementedError

    def empty_scores(self) -> Tallied:
        raise NotImplementedError

    def judge(self, decision: Decision, outputs: Dense, batch: Dense, settings: Any, scores: Any) -> Verdict:
        """It also adds the labelled rows to `scores`, which `empty_scores` made."""
        raise NotImplementedError

    def result(self, scores: Any, adjustment: Adjustment) -> Metrics:
        return scores.result()

    @classmethod
    def comparable(cls, merits: Merits, compared: Dense) -> list[Merits]:
        """The measures on which two models are compared, of which `merits` is the first."""
        return [merits]

    def doubts(self, decision: Decision, batch: Dense) -> np.ndarray:
        """Up to 1, for a label that is surely wrong. At 0 or less, nothing speaks against it."""
        return np.zeros(len(batch["labelled"]))

    def column_types(self, asked: Asked) -> dict[str, type]:
        """The columns that predicting adds, named without the `HEAD_`: each a str, bool, int or float."""
        return {"predicted": float}

    def columns(self, decision: Decision, asked: Asked) -> Dense:
        return {"predicted": np.array(decision.chosen, object)}

    def json_values(self) -> list[Any] | None:
        """All that it can predict, if they can be listed."""
        return None

    def details(
        self, decision: Decision, batch: Dense, merits: np.ndarray, scores: Any, adjustment: Adjustment
    ) -> HeadDetails:
        """What the report draws, from labelled rows."""
        return {}

    def estimates(self, decision: Decision, batch: Dense, adjustment: Adjustment) -> dict[str, Estimate]:
        """Return the headline scores of some labelled rows, for their confidence intervals."""
        return {}

    def examples(self, decision: Decision, merits: np.ndarray) -> np.ndarray:
        """The rows that the report shows."""
        return np.argsort(merits, kind="stable")[:SHOWN_EXAMPLES]


@dataclass(frozen=True)
class HeadKind:
    """A head's `type`, before its codec is fitted."""

    codec: type[Head]
    fit: Callable[[Any, Observed], Head]
    """From the head's settings."""
    has_classes: bool = False
    is_stratified: bool = False
    """Whether a split should give each side its share of each value."""
    is_blended: bool = True
    """Whether its outputs are scores, so that members and folds can be averaged."""
    defaults: Callable[[Shape, str], Values] | None = None
    """Settings for the head of that name."""
    check: Callable[[Config, Stated, str], None] | None = None
    profiled_as: str | None = None
    """With `check`: as for an input."""
    other_codecs: tuple[type[Head], ...] = ()
