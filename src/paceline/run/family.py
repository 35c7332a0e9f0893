"""The interface that the commands need from a model family.

Data passes through these immutable values:

UserConfig --open--> Dataset --plan--> Config --prepare, fit--> SavedModel --load--> a model
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from paceline import notices
from paceline.config.schema import Config
from paceline.config.user_config import UserConfig, Values
from paceline.errors import PacelineError
from paceline.metrics import Evaluation
from paceline.run.record import Analysis, Measure
from paceline.run.resume import RunLock
from paceline.run.saved import Files, SavedModel

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from paceline.run.folder import Result
    from paceline.run.graph import Graph
    from paceline.run.session import Session
    from paceline.run.training import NetworkWork, TrainContext

Inspection = Values
"""The result of checking the data, as `check --json` prints it."""


@dataclass(frozen=True)
class Plan:
    """A complete config, with a description of each default that was chosen for it."""

    config: Config
    choices: list[str]
    """The choices that were made for the user, each with the key that overrides it."""


@dataclass(frozen=True)
class RowScores:
    """A head's score on each row, or a language model's on each block of text. Higher is better."""

    measure: Measure
    ids: "np.ndarray"
    values: "np.ndarray"
    weights: "np.ndarray | None" = None
    is_positive: "np.ndarray | None" = None
    """Whether each row is in the positive class, for a metric that ranks one class against another."""
    units: "tuple[np.ndarray, ...]" = ()
    """Each row's cluster id, with one array for each way in which rows depend on each other."""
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
    """Whether to compute confidence intervals and baselines for the metrics."""
    by: tuple[str, ...] = ()


class Dataset(Protocol):
    """The opened files of a config."""

    @property
    def user_config(self) -> UserConfig:
        """Return the user's settings, amended by what the files hold."""

    def contents(self, config: Config) -> dict[str, str]:
        """Return a hash of everything that is read, keyed by the setting that names it."""

    def encodings(self) -> dict[str, str]:
        """Return the text encodings that the files were read with."""

    def warnings(self, config: Config) -> list[str]: ...


class Family(Protocol):
    """The operations that each model family implements.

    `dataset` is always the result of the same family's `open`, and `model` the result of its `load`.
    """

    description: str
    foreign_sections: tuple[str, ...]
    """The config sections that only other families use."""
    foreign_options: tuple[str, ...]

    def open(self, user_config: UserConfig, /) -> Dataset: ...

    def check(self, user_config: UserConfig, head: int) -> Inspection:
        """Inspect the data without training, for `paceline check`."""

    def plan(self, dataset: Any, preset: str) -> Plan:
        """Choose a default for every setting that the user left out."""

    def prepare(self, dataset: Any, config: Config, files: Files | None, lock: RunLock | None) -> Any:
        """Encode the data for training, without importing torch.

        `files` come from a checkpoint. Given the run's lock, this may start background work for that run.
        """

    def fit(self, prepared: Any, session: "Session") -> "Result":
        """Train or resume the model, and finish the session with it."""

    def load(self, saved: SavedModel) -> Any: ...

    def public_model(self, model: Any, /) -> Any:
        """Wrap a loaded model in the public object that `paceline.load` returns."""

    def predict(self, model: Any, source: str, options: Options) -> Iterator["pa.Table"]: ...

    def evaluate(self, model: Any, source: str, options: Options) -> tuple[Evaluation, Analysis]: ...

    def score_rows(self, model: Any, source: str) -> tuple[Evaluation, dict[str | None, list[RowScores]]]:
        """Evaluate the model on `source`, and return its metrics and each head's per-row scores."""

    def stored_row_scores(self, analysis: Analysis) -> dict[str | None, list[RowScores]]:
        """Return each head's per-row scores from a run's stored analysis."""

    # The abilities below are optional. A family that subclasses this one defines only those that it has.

    def member_settings_within(self, dataset: Any, config: Config, seconds: float) -> Values:
        """Return settings with which the models other than the network are fitted within `seconds`."""
        return {}

    def time_members(self, dataset: Any, config: Config, timeout: float) -> dict[str, float | None]:
        """Return the time to fit each model other than the network, or None where it exceeds `timeout`."""
        return {}

    def has_network(self, config: Config) -> bool:
        """Return whether a run with this config trains a network."""
        return True

    def training(self, prepared: Any, context: "TrainContext") -> "NetworkWork":
        """Build the network and its batches, to time them."""
        raise PacelineError(f"There are no steps to time in {self.description}. `train` prints its times.")

    def graph(self, saved: SavedModel) -> "Graph":
        """Return the network in the form that is traced for ONNX, if the model has a network's weights."""
        raise TypeError(f"There is no network to trace in {self.description}.")

    def save_generator(self, saved: SavedModel, folder: str) -> None:
        """Save the model's pretrained generator, if it has one, in the format of transformers."""
        raise TypeError(f"There is no generator to save in {self.description}.")


def plan_config(family: Family, dataset: Dataset, preset: str | None = None) -> Config:
    """Return the complete config, and tell the user of each chosen default and each problem in the data."""
    plan = family.plan(dataset, preset or dataset.user_config.get("preset") or "balanced")
    for choice in plan.choices:
        notices.inform(choice)
    for warning in dataset.warnings(plan.config):
        notices.warn(warning)
    return plan.config
