"""The `trees` member: gradient-boosted trees, which LightGBM fits and NumPy runs."""

import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from paceline.config.blend import Trees
from paceline.config.search import Range
from paceline.config.user_config import Values
from paceline.rows.columns.features import Features, Tensors
from paceline.rows.models import target_encoding
from paceline.rows.models.base import ArrayMember, FitContext, Problem, TimeBudget, TrialFit
from paceline.rows.models.tree_arrays import Forest

if TYPE_CHECKING:
    from paceline.rows.columns.summary import DataSummary

TRIAL_ROUNDS = 8
FULL_LENGTH = 20.0
"""The rounds times learning rate at which boosting has mostly converged. Fewer rounds get a higher rate."""
HIGHEST_RATE = 0.3
LARGEST_LOG = 30.0


class TreesMember(ArrayMember):
    name, Settings, is_slow = "trees", Trees, True

    def is_default(self, summary: "DataSummary") -> bool:
        """Return whether to use trees: if there are columns to split on, and not too many outputs."""
        compares_texts = len(summary.of_type("text")) in (2, 3)
        has_columns = len(summary.tabular) > len(summary.of_type("vector")) or compares_texts
        return has_columns and (
            summary.outputs <= summary.preset.trees_max_outputs or self.name in summary.source_members
        )

    def default_settings(self, summary: "DataSummary") -> Values:
        leaves = round(min(64, max(4, summary.rows**0.5 / 4)))
        return {"rate": summary.preset.trees_rate, "rounds": summary.preset.trees_rounds, "leaves": leaves}

    def search_space(self, settings: Trees) -> dict[str, Range]:
        return {
            "rate": Range(low=settings.rate / 2, high=min(1.0, 2 * settings.rate), log=True),
            "leaves": Range(low=max(2, settings.leaves // 2), high=min(255, 3 * settings.leaves), log=True),
            "min_rows": Range(low=1, high=10 * settings.min_rows, log=True),
        }

    def settings_within(self, settings: Trees, trial: TrialFit, budget: TimeBudget) -> Values:
        """Return fewer rounds and a higher learning rate if all the rounds would exceed the time budget."""
        seconds, startup = trial(budget.rows, {"rounds": TRIAL_ROUNDS})
        if not (round_seconds := (seconds - startup) / (TRIAL_ROUNDS - 1)):
            return {}
        rounds = min(settings.rounds, max(TRIAL_ROUNDS, int((budget.seconds - 2 * startup) / round_seconds)))
        budget.seconds -= rounds * round_seconds
        rate = max(settings.rate, round(min(HIGHEST_RATE, FULL_LENGTH / rounds), 2))
        return {"rounds": rounds, "rate": rate} if rounds < settings.rounds else {}

    def import_libraries(self) -> None:
        importlib.import_module("paceline.rows.models.boosting")

    def fit(self, problem: Problem, settings: Trees, context: FitContext) -> Tensors:
        from paceline.rows.models import boosting

        return boosting.fit(problem, settings, context)

    def predict(self, tensors: Tensors, features: Features, fits: Sequence[int]) -> np.ndarray:
        """Return the mean scores of the given fits."""
        plain, key_indices = (
            target_encoding.plain_columns(features),
            target_encoding.find_key_indices(tensors, features),
        )

        def scores(fit: int) -> np.ndarray:
            columns = target_encoding.all_columns(
                plain, target_encoding.encode_keys(tensors[f"{fit}/means"], key_indices)
            )
            sums = Forest.from_tensors(tensors, f"{fit}/")(columns)
            return np.exp(sums.clip(max=LARGEST_LOG)) + tensors["log_from"] if "log_from" in tensors else sums

        return np.mean([scores(fit) for fit in fits], 0)

    def select_fits(self, tensors: Tensors, fits: Sequence[int]) -> tuple[Tensors, Sequence[int]]:
        """Return only the tensors that the given fits need, and the fits' unchanged indices."""
        kept = {"", *map(str, fits)}
        return {name: array for name, array in tensors.items() if name.rpartition("/")[0] in kept}, fits


MEMBER = TreesMember()
