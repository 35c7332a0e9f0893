"""All that is asked of Optuna: what to try next, when to give a trial up, and which settings mattered."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from paceline import seeds
from paceline.config.search import Range
from paceline.config.user_config import Values
from paceline.workflows.tuning.ledger import Trial
from paceline.workflows.tuning.space import Space, holds

RANDOM_TRIALS = 6
UNPRUNED_TRIALS = 4
UNPRUNED_TENTHS = 4
"""A high learning rate that decays is behind at first, and often wins."""
FEWEST_FOR_IMPORTANCE = 6
_REDRAWS = 20
_STATES = {"finished": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


@dataclass(frozen=True)
class Suggestion:
    values: Values
    _trial: optuna.Trial

    def is_hopeless(self, tenth: int, value: float) -> bool:
        """Whether it is behind the median of the finished trials."""
        with _quietly():
            self._trial.report(value, tenth)
            return self._trial.should_prune()


@dataclass(frozen=True)
class Study:
    """Rebuilt from the trials for each question, so a resumed search tries what an unbroken one would."""

    space: Space
    goal: str
    seed: int

    def suggest(self, trials: Sequence[Trial]) -> Suggestion | None:
        """None once a space of listed values holds nothing new."""
        tried = [trial.settings for trial in trials]
        with _quietly():
            guided, blind = self._rebuilt(trials), self._rebuilt(trials, at_random=True)
            for study in [guided, *[blind] * (_REDRAWS * len(trials))]:
                asked = study.ask({name: _distribution(own) for name, own in self.space.items()})
                values = {name: _value(self.space[name], drawn) for name, drawn in asked.params.items()}
                if values not in tried:
                    return Suggestion(values, asked)
        return None

    def importance(self, trials: Sequence[Trial]) -> dict[str, float]:
        """Shares that add up to 1. Empty if too few trials have finished to tell."""
        whole = [own for own in trials if own.state == "finished" and self._is_inside(own)]
        if len(whole) < FEWEST_FOR_IMPORTANCE:
            return {}
        with _quietly():
            evaluator = optuna.importance.PedAnovaImportanceEvaluator()
            found = optuna.importance.get_param_importances(self._rebuilt(whole), evaluator=evaluator)
        return {name: float(share) for name, share in found.items()}

    def _is_inside(self, trial: Trial) -> bool:
        """The default may lie outside a space of the user's own."""
        return all(holds(own, trial.settings.get(name)) for name, own in self.space.items())

    def _rebuilt(self, trials: Sequence[Trial], at_random: bool = False) -> optuna.Study:
        seed = seeds.derive(self.seed, "trial", len(trials)) % 2**32
        study = optuna.create_study(
            direction="minimize" if self.goal == "min" else "maximize",
            sampler=optuna.samplers.RandomSampler(seed)
            if at_random
            else optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, multivariate=True, seed=seed),
            pruner=optuna.pruners.MedianPruner(UNPRUNED_TRIALS, UNPRUNED_TENTHS),
        )
        for trial in trials:
            space = self.space if self._is_inside(trial) else {}
            frozen = optuna.trial.create_trial(
                state=_STATES[trial.state],
                value=trial.value,
                params={name: _drawn(own, trial.settings[name]) for name, own in space.items()},
                distributions={name: _distribution(own) for name, own in space.items()},
                intermediate_values=dict(trial.curve),
            )
            study.add_trial(frozen)
        return study


def _distribution(options: Range | list[Any]) -> BaseDistribution:
    """Listed values go by their positions, since Optuna takes no list or section as a value."""
    if isinstance(options, list):
        return CategoricalDistribution(range(len(options)))
    if isinstance(options.low, int) and isinstance(options.high, int):
        return IntDistribution(options.low, options.high, options.log)
    return FloatDistribution(options.low, options.high, options.log)


def _value(options: Range | list[Any], drawn: Any) -> Any:
    """With no more digits than a person would type."""
    if isinstance(options, list):
        return options[drawn]
    short = float(f"{drawn:.3g}")
    return short if isinstance(drawn, float) and holds(options, short) else drawn


def _drawn(options: Range | list[Any], value: Any) -> Any:
    return options.index(value) if isinstance(options, list) else value


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        optuna.logging.set_verbosity(before)
