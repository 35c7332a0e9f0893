"""The interface to Optuna, which suggests settings, prunes trials and estimates each setting's importance."""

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
from paceline.workflows.tuning.space import Space, contains

RANDOM_TRIALS = 6
UNPRUNED_TRIALS = 4
UNPRUNED_TENTHS = 4
"""Pruning waits this many tenths of training, since a high learning rate lags at first, yet often wins."""
MIN_TRIALS_FOR_IMPORTANCE = 6
_REDRAWS = 20
_STATES = {"finished": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


@dataclass(frozen=True)
class Suggestion:
    """The settings to try next, with the Optuna trial that decides on pruning."""

    values: Values
    _trial: optuna.Trial

    def should_prune(self, tenth: int, value: float) -> bool:
        """Report the metric at a tenth of training, and return whether it trails other trials' median."""
        with _silence_optuna():
            self._trial.report(value, tenth)
            return self._trial.should_prune()


@dataclass(frozen=True)
class Study:
    """A stateless Optuna study. Each call rebuilds it, so a resumed search matches an uninterrupted one."""

    space: Space
    goal: str
    seed: int

    def suggest(self, trials: Sequence[Trial]) -> Suggestion | None:
        """Return settings that have not been tried, or None once a discrete search space is exhausted."""
        distributions = {name: _to_distribution(options) for name, options in self.space.items()}
        tried = [trial.settings for trial in trials]
        with _silence_optuna():
            tpe_study, random_study = self._rebuild(trials), self._rebuild(trials, at_random=True)
            for study in [tpe_study, *[random_study] * (_REDRAWS * len(trials))]:
                optuna_trial = study.ask(distributions)
                values = {
                    name: _from_optuna_param(self.space[name], param)
                    for name, param in optuna_trial.params.items()
                }
                if values not in tried:
                    return Suggestion(values, optuna_trial)
        return None

    def importance(self, trials: Sequence[Trial]) -> dict[str, float]:
        """Return each setting's importance as shares that sum to 1, or {} if too few trials have finished."""
        finished = [trial for trial in trials if trial.state == "finished" and self._is_in_space(trial)]
        if len(finished) < MIN_TRIALS_FOR_IMPORTANCE:
            return {}
        with _silence_optuna():
            evaluator = optuna.importance.PedAnovaImportanceEvaluator()
            shares = optuna.importance.get_param_importances(self._rebuild(finished), evaluator=evaluator)
        return {name: float(share) for name, share in shares.items()}

    def _is_in_space(self, trial: Trial) -> bool:
        """Return whether a trial lies in the search space. The default trial may lie outside it."""
        return all(contains(options, trial.settings.get(name)) for name, options in self.space.items())

    def _rebuild(self, trials: Sequence[Trial], at_random: bool = False) -> optuna.Study:
        """Create an Optuna study that holds `trials`, with a TPE sampler or a random one."""
        seed = seeds.derive(self.seed, "trial", len(trials)) % 2**32
        study = optuna.create_study(
            direction="minimize" if self.goal == "min" else "maximize",
            sampler=optuna.samplers.RandomSampler(seed)
            if at_random
            else optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, multivariate=True, seed=seed),
            pruner=optuna.pruners.MedianPruner(UNPRUNED_TRIALS, UNPRUNED_TENTHS),
        )
        for trial in trials:
            space = self.space if self._is_in_space(trial) else {}
            frozen = optuna.trial.create_trial(
                state=_STATES[trial.state],
                value=trial.value,
                params={
                    name: _to_optuna_param(options, trial.settings[name]) for name, options in space.items()
                },
                distributions={name: _to_distribution(options) for name, options in space.items()},
                intermediate_values=dict(trial.curve),
            )
            study.add_trial(frozen)
        return study


def _to_distribution(options: Range | list[Any]) -> BaseDistribution:
    """Return the Optuna distribution. A list is sampled by index, as Optuna takes no list or dict values."""
    if isinstance(options, list):
        return CategoricalDistribution(range(len(options)))
    if isinstance(options.low, int) and isinstance(options.high, int):
        return IntDistribution(options.low, options.high, options.log)
    return FloatDistribution(options.low, options.high, options.log)


def _from_optuna_param(options: Range | list[Any], param: Any) -> Any:
    """Convert an Optuna parameter to a setting's value, rounding a float to three significant digits."""
    if isinstance(options, list):
        return options[param]
    rounded = float(f"{param:.3g}")
    return rounded if isinstance(param, float) and contains(options, rounded) else param


def _to_optuna_param(options: Range | list[Any], value: Any) -> Any:
    """Convert a setting's value to an Optuna parameter, which for a list of options is its index."""
    return options.index(value) if isinstance(options, list) else value


@contextlib.contextmanager
def _silence_optuna() -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        optuna.logging.set_verbosity(before)
