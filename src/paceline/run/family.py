"""What the verbs need from a family of model. Its data passes through frozen values:

Stated --open--> Dataset --plan--> Config --prepare, training--> the session --> SavedModel --load--> a model
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from paceline import notices
from paceline.config.schema import Config
from paceline.config.user_config import Stated, Values
from paceline.metrics import Evaluation
from paceline.run.record import Analysis, Measure
from paceline.run.resume import Claim
from paceline.run.saved import Files, SavedModel

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from paceline.run.graph import Graph
    from paceline.run.training import Site, Training

Inspection = Values
"""As `check --json` prints it."""


@dataclass(frozen=True)
class Plan:
    config: Config
    choices: list[str]
    """What was chosen for the user, each with the key that overrides it."""


@dataclass(frozen=True)
class Merits:
    """How well a head did on each row, or a language model on each block of text. Higher is better."""

    measure: Measure
    ids: "np.ndarray"
    values: "np.ndarray"
    weights: "np.ndarray | None" = None
    is_positive: "np.ndarray | None" = None
    """For a measure that sets two classes against each other."""
    units: "tuple[np.ndarray, ...]" = ()
    """Each row's independent unit, for each way in which rows go together."""
    seen_ids: "np.ndarray | None" = None
    """The rows that the model trained on, with their near-duplicates and the rest of their groups."""


@dataclass(frozen=True)
class Options:
    """The flags of `predict` and `evaluate`."""

    top_k: int | None = None
    min_confidence: float | None = None
    explain: bool = False
    lines: bool = False
    cache: int = 0
    errors: str | None = None
    verbatim: bool = False
    batch_size: int | None = None
    probabilities: bool = False
    interval: float | None = None
    in_detail: bool = False
    """Whether the scores' intervals and baselines are wanted."""


class Dataset(Protocol):
    """The opened files of a config."""

    @property
    def stated(self) -> Stated:
        """The user's settings, amended by what the files hold."""

    def contents(self, config: Config) -> dict[str, str]:
        """A hash of all that is read, by the key of the setting that names it."""

    def encodings(self) -> dict[str, str]: ...

    def warnings(self, config: Config) -> list[str]: ...


class Family(Protocol):
    """`dataset` is always what its own `open` gave, and `model` what its own `load` gave."""

    description: str
    foreign_sections: tuple[str, ...]
    """Those of a config that only other families use."""
    foreign_options: tuple[str, ...]

    def open(self, stated: Stated) -> Dataset: ...

    def check(self, stated: Stated, head: int) -> Inspection: ...

    def plan(self, dataset: Any, preset: str) -> Plan: ...

    def prepare(self, dataset: Any, config: Config, files: Files | None, claim: Claim | None) -> Any:
        """Without torch. `files` are a checkpoint's. With a claim, it may start work for that run."""

    def side_work_within(self, dataset: Any, config: Config, seconds: float) -> Values:
        """Settings with which whatever is fitted beside the network takes no longer."""

    def side_work_seconds(self, dataset: Any, config: Config, patience: float) -> dict[str, float | None]:
        """What each of those takes, or None if that is longer than `patience`."""

    def training(self, prepared: Any, site: "Site") -> "Training": ...

    def load(self, saved: SavedModel) -> Any: ...

    def face(self, model: Any) -> Any:
        """The public object that `paceline.load` returns."""

    def graph(self, saved: SavedModel) -> "Graph": ...

    def save_generator(self, saved: SavedModel, folder: str) -> None:
        """Its pretrained generator, for transformers, to a local folder."""

    def predict(self, model: Any, source: str, options: Options) -> Iterator["pa.Table"]: ...

    def evaluate(self, model: Any, source: str, options: Options) -> tuple[Evaluation, Analysis]: ...

    def merits(self, model: Any, source: str) -> tuple[Evaluation, dict[str | None, list[Merits]]]:
        """By head."""

    def stored_merits(self, analysis: Analysis) -> dict[str | None, list[Merits]]: ...


def planned(family: Family, dataset: Dataset, preset: str | None = None) -> Config:
    """The whole config. The user is told of each choice, and of what is wrong with the data."""
    plan = family.plan(dataset, preset or dataset.stated.get("preset") or "balanced")
    for choice in plan.choices:
        notices.inform(choice)
    for warning in dataset.warnings(plan.config):
        notices.warn(warning)
    return plan.config
