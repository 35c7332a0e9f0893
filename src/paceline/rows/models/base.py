"""What a member of an ensemble implements, and what it receives while it is fitted."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from paceline.config.search import Range
from paceline.config.section import Section
from paceline.config.user_config import Values
from paceline.rows.columns.features import Features, Targets, Tensors
from paceline.rows.data.folds import FoldScheme

if TYPE_CHECKING:
    from paceline.config.schema import Config
    from paceline.rows.columns.base import Dense, Predictor
    from paceline.rows.columns.preprocessor import Preprocessor
    from paceline.rows.columns.summary import DataSummary
    from paceline.rows.models.stored import FittedMember, StoredEnsemble

TRIAL_ROWS = 2_000
ROWS_FOR_A_THREAD = 25_000
MAX_TIME_SHARE = 0.6
"""A member that is sized by its rows takes at most this share of the time left, to leave some to others."""

T = TypeVar("T")
U = TypeVar("U")
TrialFit = Callable[[int, Values], tuple[float, float]]
"""Fits a member on so many rows with changed settings. Returns its total and its start-up seconds."""


@dataclass(frozen=True)
class Problem:
    """The features, targets and cross-validation folds on which a member is fitted for one head."""

    features: Features
    targets: Targets
    fold_ids: np.ndarray
    folds: FoldScheme
    groups: np.ndarray
    """A random number for each row. Rows that could leak their labels to each other share one."""
    seed: int

    @property
    def is_solvable(self) -> bool:
        """Return whether every fit has at least two training rows, and some fit has a validation row."""
        fits = range(self.folds.fits)
        return all(len(self.train_indices(fit)) > 1 for fit in fits) and any(
            len(self.valid_indices(fit)) for fit in fits
        )

    def train_indices(self, fit: int) -> np.ndarray:
        """Return the indices of the labelled rows that a fit trains on."""
        return np.flatnonzero(self.folds.train_mask[fit][self.fold_ids] & self.targets.weights.any(1))

    def take(self, rows: np.ndarray) -> "Problem":
        """Return the problem on some of its rows, without the text."""
        features, targets = self.features.take(rows), self.targets.take(rows)
        return Problem(features, targets, self.fold_ids[rows], self.folds, self.groups[rows], self.seed)

    def valid_indices(self, fit: int) -> np.ndarray:
        """Return the indices of the labelled rows that a fit is validated on."""
        return np.flatnonzero(self.folds.valid_mask[fit][self.fold_ids] & self.targets.weights.any(1))


@dataclass(frozen=True)
class FitJob:
    """A job that runs all the cross-validation fits of one member for one head."""

    member: str
    head: str
    settings: Any
    problem: Problem
    detail: str = ""
    """What messages add to its name."""
    tensors: Tensors | None = None
    """The result, if the run has stored it."""


@dataclass
class FitContext:
    """The cores and the callbacks that a member may use while it is fitted."""

    cores: int = 1
    """The number of cores can change at any moment, so no result may depend on it."""
    max_cores: int = 1
    tell: Callable[[str], None] = lambda status: None
    earns_weight: Callable[[Callable[[], Tensors]], bool] = lambda tensors: True
    """Given a function that returns a member's tensors so far, says if they add to the earlier members."""

    def threads_for_each_fit(self, problem: Problem) -> int:
        """Return how many threads each fit may use, where there are fewer fits than cores."""
        return max(1, min(self.max_cores // problem.folds.fits, len(problem.features) // ROWS_FOR_A_THREAD))

    def each(self, work: Callable[[T], U], items: Iterable[T]) -> list[U]:
        """Map `work` over `items` in a pool of `cores` threads."""
        with ThreadPoolExecutor(self.cores) as pool:
            return list(pool.map(work, items))


@dataclass
class TimeBudget:
    """The seconds that are left for the members, and the number of rows that they all train on."""

    seconds: float
    rows: int
    slow_members: int = 1
    """How many slow members, with the present one, are still to share the seconds."""
    may_drop: bool = False
    """Whether a member may be left out, as it may once another slow one is in."""


class Member:
    """A kind of model in an ensemble: when a run has it, and how it is loaded to predict.

    The network is fitted by the engine in the main process, and each `ArrayMember` in a child process.
    """

    name: ClassVar[str]
    """Its name in `blend.members`, and that of its section under `blend`."""
    description: ClassVar[str] = ""
    """What messages call it, if that is not its name."""

    def is_default(self, summary: "DataSummary") -> bool:
        """Return whether the default ensemble for this data includes the member."""
        return False

    def default_settings(self, summary: "DataSummary") -> Values:
        """Return the settings under `blend` that depend on the data or the preset."""
        return {}

    def is_needed(self, config: "Config") -> bool:
        """Return whether a run with this config fits the member."""
        return self.name in config.blend.members

    def load(self, model: "StoredEnsemble") -> "Predictor":
        """Return a function from a batch to this member's outputs for each head."""
        raise NotImplementedError


class ArrayMember(Member):
    """A member that is stored as plain arrays. A subclass needs `name`, `Settings`, `fit` and `predict`.

    Its module is imported to predict too, so a library that only fitting needs is imported in `fit`.
    """

    Settings: ClassVar[type[Section]]
    reads_text: ClassVar[bool] = False
    """Whether its features include the bags of n-grams."""
    is_slow: ClassVar[bool] = False
    """Whether it takes about as long as the network, which then leaves it some cores."""

    def settings_in(self, config: "Config") -> Any:
        """Return this ensemble member's validated settings from the config's `blend` section."""
        return self.Settings.model_validate(dict(config.blend).get(self.name, {}))

    def load(self, model: "StoredEnsemble") -> "Predictor":
        return self.predictor(model.fitted, model.preprocessor)

    def predictor(self, fitted: Sequence["FittedMember"], preprocessor: "Preprocessor") -> "Predictor":
        """Return a function from a batch to this member's logits, keyed `HEAD/MEMBER`."""
        by_head = {
            entry.head: self.compile(entry.tensors, entry.fits) for entry in fitted if entry.name == self.name
        }

        def predict(batch: "Dense") -> "Dense":
            features, outputs = preprocessor.features(batch), {}
            for head, compiled in by_head.items():
                logits = compiled(features)
                is_shared = logits.shape[1] < preprocessor.heads[head].width()
                outputs[f"{head}/{self.name}"] = np.c_[-logits, logits] / 2 if is_shared else logits
            return outputs

        return predict

    def supports(self, targets: Targets) -> bool:
        """Return whether the member can be fitted for a head with these targets."""
        return True

    def search_space(self, settings: Any) -> dict[str, Range]:
        """Return the range that `tune` searches for each of some settings."""
        return {}

    def settings_within(self, settings: Any, trial: TrialFit, budget: TimeBudget) -> Values | None:
        """Return setting overrides that fit a time budget, and deduct this member's time from `budget`.

        None leaves the member out. By default the time is taken to be proportional to the number of rows.
        """
        trial_rows = min(budget.rows, TRIAL_ROWS)
        row_seconds = trial(trial_rows, {})[0] / trial_rows
        if row_seconds and budget.rows * row_seconds > MAX_TIME_SHARE * budget.seconds:
            if budget.may_drop:
                return None
            budget.rows = max(trial_rows, int(MAX_TIME_SHARE * budget.seconds / row_seconds))
        budget.seconds -= budget.rows * row_seconds
        return {}

    def import_libraries(self) -> None:
        """Import what `fit` needs while the data is read. If that fails, the run omits the member."""

    def fit(self, problem: Problem, settings: Any, context: FitContext) -> Tensors:
        """Fit one model for each fit of the problem's fold scheme, and return them all as plain arrays."""
        raise NotImplementedError

    def predict(self, tensors: Tensors, features: Features, fits: Sequence[int]) -> np.ndarray:
        """Return the given fits' mean logits or standardized predictions. Two classes share one logit."""
        raise NotImplementedError

    def compile(self, tensors: Tensors, fits: Sequence[int]) -> Callable[[Features], np.ndarray]:
        """Return `predict` for these fits. A member may replace this, to prepare its arrays only once."""
        return lambda features: self.predict(tensors, features, fits)

    def select_fits(self, tensors: Tensors, fits: Sequence[int]) -> tuple[Tensors, Sequence[int]]:
        """Return only the tensors that the mean of the given fits needs, and those fits' new indices."""
        return tensors, fits
