"""The `trees` member: gradient-boosted trees, which LightGBM fits and NumPy runs."""

import importlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from paceline.config.blend import Trees
from paceline.config.search import Range
from paceline.config.user_config import Values
from paceline.rows.columns.features import Features, Tensors
from paceline.rows.columns.presets import LARGE_TABLE
from paceline.rows.models import tree_columns
from paceline.rows.models.base import ArrayMember, FitContext, Problem, TimeBudget, TrialFit
from paceline.rows.models.generated_features import SEARCHED_SETS

if TYPE_CHECKING:
    from paceline.rows.columns.summary import DataSummary

TRIAL_ROUNDS, MIN_ROUNDS = 8, 50
FULL_LENGTH = 20.0
"""The rounds times learning rate at which boosting has mostly converged. Fewer rounds get a higher rate."""
HIGHEST_RATE = 0.3
LARGEST_LOG = 30.0


def has_columns_to_split(summary: "DataSummary") -> bool:
    """Return whether the data has inputs that trees can use."""
    compares_texts = len(summary.of_type("text")) in (2, 3)
    return len(summary.tabular) > len(summary.of_type("vector")) or compares_texts


class ForestMember(ArrayMember):
    """A member whose every fit is a `Forest` on the columns of `tree_columns`."""

    is_slow = True

    def select_fits(self, tensors: Tensors, fits: Sequence[int]) -> tuple[Tensors, Sequence[int]]:
        """Return only the tensors that the given fits need, and the fits' unchanged indices."""
        kept = {"", *map(str, fits)}
        return {name: array for name, array in tensors.items() if name.rpartition("/")[0] in kept}, fits


class TreesMember(ForestMember):
    name, description = "trees", "boosted trees"
    Settings: ClassVar[type[Trees]] = Trees
    min_encoded_size = 5
    """A category with this many ids is target encoded too. Two of the ids are for unknown and missing."""

    def is_default(self, summary: "DataSummary") -> bool:
        """Return whether to use trees: if there are columns to split on, and not too many outputs."""
        is_affordable = summary.outputs <= summary.preset.trees_max_outputs
        return has_columns_to_split(summary) and (is_affordable or self.name in summary.source_members)

    def default_settings(self, summary: "DataSummary") -> Values:
        preset, is_large = summary.preset, summary.rows > LARGE_TABLE
        is_only_booster = summary.is_table and "feature_trees" not in summary.members
        return {
            "rate": preset.large_trees_rate if is_large else preset.trees_rate,
            "rounds": preset.large_trees_rounds if is_large else preset.trees_rounds,
            "leaves": round(min(1000, max(4, summary.rows**0.5 / (2.2 if is_large else 4)))),
        } | ({"column_sets": SEARCHED_SETS} if is_only_booster and self.name == "trees" else {})

    def parameters(self, columns: int, rows: int) -> dict[str, Any]:
        """Return LightGBM's parameters that set this member apart, for a fit of this size."""
        if rows > LARGE_TABLE:  # so many rows need little regularisation
            return {"feature_fraction": min(0.8, max(0.25, 4 / columns**0.5)), "max_bin": 127}
        share = min(0.8, max(0.25, 2.2 / columns**0.5))
        return {"feature_fraction": share, "path_smooth": 10.0, "bagging_fraction": 0.8, "bagging_freq": 1}

    def search_space(self, settings: Trees) -> dict[str, Range]:
        return {
            "rate": Range(low=settings.rate / 2, high=min(1.0, 2 * settings.rate), log=True),
            "leaves": Range(low=max(2, settings.leaves // 2), high=min(4096, 3 * settings.leaves), log=True),
            "min_rows": Range(low=1, high=10 * settings.min_rows, log=True),
        }

    def settings_within(self, settings: Trees, trial: TrialFit, budget: TimeBudget) -> Values | None:
        """Return fewer rounds and a higher learning rate if all the rounds would exceed the time budget."""
        if budget.may_drop and budget.seconds <= 0:
            return None
        seconds, startup = trial(budget.rows, {"rounds": TRIAL_ROUNDS})
        if not (round_seconds := (seconds - startup) / (TRIAL_ROUNDS - 1)):
            return {}
        budget.seconds -= seconds
        affordable = int((budget.seconds - startup) / round_seconds)
        if budget.may_drop and affordable < MIN_ROUNDS:
            return None
        share = max(affordable // budget.slow_members, min(affordable, 2 * MIN_ROUNDS))
        rounds = min(settings.rounds, max(TRIAL_ROUNDS, share))
        budget.seconds -= startup + rounds * round_seconds
        rate = max(settings.rate, round(min(HIGHEST_RATE, FULL_LENGTH / rounds), 2))
        return {"rounds": rounds, "rate": rate} if rounds < settings.rounds else {}

    def import_libraries(self) -> None:
        importlib.import_module("paceline.rows.models.boosting")

    def fit(self, problem: Problem, settings: Trees, context: FitContext) -> Tensors:
        from paceline.rows.models import boosting

        return boosting.fit(self, problem, settings, context)

    def compile(self, tensors: Tensors, fits: Sequence[int]) -> Callable[[Features], np.ndarray]:
        sums = tree_columns.compile_fits(tensors, fits)
        if "log_from" not in tensors:
            return lambda features: sums(features).mean(1)
        return lambda features: np.exp(sums(features).clip(max=LARGEST_LOG)).mean(1) + tensors["log_from"]


MEMBER = TreesMember()
