"""The search: train the defaults, run trials on the same data, and retrain the winner with the test file."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from paceline import notices, storage
from paceline.config.loading import split_key
from paceline.config.periods import in_seconds
from paceline.config.schema import Config
from paceline.config.user_config import UserConfig, Values, deep_merge, lookup
from paceline.engine.checkpoints import Checkpoints
from paceline.engine.jobs import Watcher, Watchers
from paceline.engine.records import Record
from paceline.engine.state import Progress
from paceline.errors import PacelineError, format_duration, import_extra, pluralize, shorten
from paceline.metrics import Evaluation
from paceline.report.scores import main_headlines
from paceline.run import processes
from paceline.run.folder import Result, RunFolder
from paceline.run.locking import lock_folder
from paceline.run.record import flat_scores, read_record
from paceline.run.resume import checkpoint_assets
from paceline.workflows.compare import SIGNIFICANCE_LEVEL, PairedTest, compare_runs
from paceline.workflows.train import TrainRequest, open_request, train
from paceline.workflows.tuning.ledger import SearchHistory, Trial
from paceline.workflows.tuning.space import TrialConfigs, shares_codecs

if TYPE_CHECKING:
    from paceline.workflows.tuning.study import Suggestion

DEFAULT, TRIAL, BEST = "default", "trial", "best"
DEFAULT_TRIALS = 20
MIN_NETWORK_WEIGHT = 0.2
"""If the network's ensemble weight is below this, its validation curve is a poor guide for pruning."""


class TuneResult(TypedDict):
    """The result of a search, as `tune --json` prints it."""

    best: str
    """This is the folder of the winner's run."""
    winner: int
    settings: Values
    """These are the settings in which the winner differs from the default."""
    beats_default: bool
    metric: str
    valid: Evaluation | None
    test: Evaluation | None
    trials: list[Values]
    """The trials are sorted from best to worst."""
    importance: dict[str, float]
    seconds: float


def tune_from_config(user_config: UserConfig, out: str, trials: int | None, watcher: Watcher) -> TuneResult:
    """Run or resume a hyperparameter search in `out`. `budget` limits the whole search, not each trial."""
    import_extra("optuna", "tune", "Tuning")
    if trials is not None and (not isinstance(trials, int) or trials < 1):
        raise PacelineError(f"--trials is {trials!r}, but it should be a whole number, 1 or more.")
    if user_config.get("forecast"):
        raise PacelineError("`tune` has nothing to search in a forecast. Train it with --preset best.")
    if processes.is_distributed() or (user_config.get("machine", "processes") or 1) > 1:
        raise PacelineError("machine.processes: `tune` trains its trials in one process. Leave it out.")
    user_config, folder = user_config.copy(), storage.resolve(out)
    seconds = in_seconds(budget) if (budget := user_config.values.pop("budget", None)) else None
    space = user_config.get("search") or {}
    SearchHistory.read(folder, space)  # Refuse a wrong folder before locking it.
    full_request = open_request(user_config, storage.join(folder, BEST), False)
    with lock_folder(folder) as confirm_lock:
        search = _Search(SearchHistory.read(folder, space), full_request, watcher, confirm_lock)
        search.run_trials(trials or (None if seconds else DEFAULT_TRIALS), seconds)
        return search.retrain_winner(storage.redact(storage.join(out, BEST)))


class _Pruned(Exception):
    """Raised inside the training loop to stop an unpromising trial."""


class _ValidationCurve(Watcher):
    """A callback that records the network's validation curve, and prunes a trial that falls behind."""

    def __init__(self, metric: str, should_prune: Callable[[int, float], bool] | None = None) -> None:
        self._metric, self._should_prune = metric, should_prune
        self.points: dict[int, float] = {}
        self._steps = 1  # a run without a network takes no steps, and is never started

    def started(self, progress: Progress, steps_per_epoch: int, unit: str) -> None:
        self._steps = progress.total_steps

    def recorded(self, record: Record) -> None:
        if record["split"] != "valid" or (value := record["metrics"].get(self._metric)) is None:
            return
        # Trials differ in length, so each score stands for the tenths that have passed since the last.
        for tenth in range(max(self.points, default=0) + 1, round(10 * record["step"] / self._steps) + 1):
            self.points[tenth] = value
            if self._should_prune and self._should_prune(tenth, value) and record["step"] < self._steps:
                raise _Pruned


class _Search:
    """A search in progress. Creating it trains the default settings as trial 0.

    `confirm_lock` raises if this process no longer holds the lock on the search's folder.
    """

    def __init__(
        self,
        ledger: SearchHistory,
        full_request: TrainRequest,
        watcher: Watcher,
        confirm_lock: Callable[[], None],
    ) -> None:
        from paceline.workflows.tuning.study import Study

        self._ledger, self._full_request = ledger, full_request
        self._watcher, self._confirm_lock = watcher, confirm_lock
        self._default = _open_without_test(full_request, storage.join(ledger.folder, DEFAULT))
        stored = self._default.request.stored()
        self._base: Config = stored.settings if stored else self._default.plan()
        if not (self._base.data.valid or self._base.data.folds):
            raise PacelineError("Trials are scored on held-out rows, and there are none. Add --folds 5.")
        self._variants = TrialConfigs(full_request.family, self._default.dataset, self._base)
        with notices.silence():
            space = self._variants.space()
        self._study = Study(space, self._base.evaluate.direction, self._base.train.seed)
        self._prunes = self._run_default()
        checkpoint = Checkpoints(self._default.request.folder.location, 1).latest()
        self._preprocessor_files = checkpoint_assets(checkpoint) if shares_codecs(space) else None

    def run_trials(self, max_trials: int | None, seconds: float | None) -> None:
        """Run trials until the trial limit or the time limit is reached, or the search space is exhausted."""
        trials = self._ledger.trials
        while len(trials) < (max_trials or float("inf")):
            spent = sum(trial.seconds for trial in trials)
            if seconds and spent + 2 * spent / len(trials) > seconds:  # Allow for a trial and the retraining.
                break
            if not (suggestion := self._study.suggest(trials)):
                notices.inform("Every combination in search has been tried.")
                break
            try:
                self._record_trial(self._run_trial(suggestion), max_trials)
            except KeyboardInterrupt as stop:
                stop.args = (
                    f"Stopped, with {pluralize(len(trials), 'trial')} kept. Repeat the command to go on.",
                )
                raise
        RunFolder(storage.join(self._ledger.folder, TRIAL)).clear()

    def retrain_winner(self, best: str) -> TuneResult:
        """Retrain the best trial, with the test file, into the folder `best`, and return the result."""
        ledger, full_request = self._ledger, self._full_request
        ranked = rank_trials(ledger.trials, self._study.goal)
        winner = ranked[0]
        changes = winner.settings if winner.number else {}
        if ledger.delivered != winner.number:
            self._confirm_lock()
            if ledger.delivered is not None:
                full_request.request.folder.clear()
            elif full_request.request.folder.identity():
                raise PacelineError(f"{best}: this search did not write the run that is there. Move it away.")
            ledger.delivered = winner.number
            ledger.write()
        user_config = self._variants.user_config(full_request.request.user_config, changes)
        with notices.silence():
            config = self._variants.config(changes)
        # Network settings that look user-set would otherwise turn off the ensemble's other models.
        if changes and not config.language:
            user_config.set(("blend", "members"), config.blend.members, "search")
        restored = {"data": {"test": user_config.get("data", "test")}, "log": user_config.get("log") or {}}
        is_done = full_request.request.folder.result() is not None
        with notices.silence() if is_done else contextlib.nullcontext():
            notices.inform(f"Training trial {winner.number} again as {best}.")
            final = Config.model_validate(deep_merge(config.plain(), restored))
            result = train(self._derive_request(full_request, BEST, user_config, final), self._watcher)
        return {
            "best": best,
            "winner": winner.number,
            "settings": changes,
            "beats_default": beats_default(winner, max(1, len(ranked) - 1)),
            "metric": self._base.evaluate.metric,
            "valid": result.valid,
            "test": result.test,
            "trials": [
                {k: v for k, v in dataclasses.asdict(trial).items() if k != "curve"} for trial in ranked
            ],
            "importance": self._study.importance(ledger.trials),
            "seconds": sum(trial.seconds for trial in ranked) + result.seconds,
        }

    def _run_default(self) -> bool:
        """Train or resume trial 0, and return whether the network matters enough to prune trials by it."""
        ledger, base, folder = self._ledger, self._base, self._default.request.folder.location
        ledger.write()
        curve = _ValidationCurve(base.evaluate.metric)
        with notices.silence() if ledger.trials else contextlib.nullcontext():
            default = dataclasses.replace(self._default, plan=lambda: base)
            result = train(default, Watchers([curve, self._watcher]))
        if not ledger.trials:
            if (value := get_objective(result, base)) is None:
                raise PacelineError(
                    f'evaluate.metric: the held-out rows give no "{base.evaluate.metric}". Name another.'
                )
            settings = {name: lookup(base.plain(), split_key(name)) for name in self._study.space}
            points, scores = [*curve.points.items()], read_scores(folder)
            self._record_trial(Trial(0, "finished", settings, result.seconds, points, value, scores), None)
        weights = result.members.get("network", {"weights": {"": 1.0}})["weights"]
        return max(weights.values()) >= MIN_NETWORK_WEIGHT

    def _run_trial(self, suggestion: "Suggestion") -> Trial:
        started, base, folder = time.perf_counter(), self._base, storage.join(self._ledger.folder, TRIAL)
        curve = _ValidationCurve(base.evaluate.metric, suggestion.should_prune if self._prunes else None)
        RunFolder(folder).clear()
        outcome: dict[str, Any]
        try:
            with notices.silence():
                config = self._variants.config(suggestion.values)
                trial = self._derive_request(self._default, TRIAL, self._default.request.user_config, config)
                outcome = self._score_trial(train(trial, Watchers([curve, self._watcher])), folder)
        except _Pruned:
            outcome = {"state": "pruned"}
        except PacelineError as error:
            outcome = {"state": "failed", "error": storage.redact(str(error))}
        number, seconds = len(self._ledger.trials), time.perf_counter() - started
        return Trial(
            number, settings=suggestion.values, seconds=seconds, curve=[*curve.points.items()], **outcome
        )

    def _score_trial(self, result: Result, folder: str) -> dict[str, Any]:
        """Return a finished trial's `Trial` fields: its scores and its paired tests against the default."""
        if (value := get_objective(result, self._base)) is None:
            raise PacelineError(f"its {self._base.evaluate.metric} is not a number.")
        tests = compare_with_default(self._default.request.folder.location, folder, self._base)
        return {"state": "finished", "value": value, "scores": read_scores(folder), "against_default": tests}

    def _derive_request(
        self, other: TrainRequest, name: str, user_config: UserConfig, config: Config
    ) -> TrainRequest:
        """Return a copy of `other` that trains `config` in the search's subfolder `name`."""
        folder = RunFolder(storage.join(self._ledger.folder, name))
        request = dataclasses.replace(
            other.request, folder=folder, user_config=user_config, started=time.perf_counter()
        )
        return dataclasses.replace(
            other, request=request, plan=lambda: config, fitted=self._preprocessor_files
        )

    def _record_trial(self, trial: Trial, max_trials: int | None) -> None:
        """Add a trial to the stored history, and print a line of progress."""
        self._confirm_lock()
        self._ledger.trials.append(trial)
        self._ledger.write()
        leader = rank_trials(self._ledger.trials, self._study.goal)[0]
        metric = self._base.evaluate.metric
        outcome = trial.state if trial.value is None else f"{metric} {trial.value:.4g}"
        cause = f" ({shorten(trial.error, 200)})" if trial.error else ""
        title = f"Trial {trial.number}" if trial.number else "Trial 0, the default"
        left = f"; {max_trials - trial.number - 1:,} to go" if max_trials else ""
        notices.inform(
            f"{title}: {outcome}{cause} in {format_duration(trial.seconds)}. "
            f"The best is {leader.value:.4g}{left}."
        )


def _open_without_test(full_request: TrainRequest, folder: str) -> TrainRequest:
    """Open the same run in `folder` without its test file or MLflow logging, which trials must not use."""
    user_config = full_request.dataset.user_config.copy()
    user_config.values["data"].pop("test", None)
    user_config.values.get("log", {}).pop("mlflow", None)
    return open_request(user_config, folder, False)


def get_objective(result: Result, base: Config) -> float | None:
    """Return the validation metric being tuned, for the final model, which may be an ensemble."""
    flat = flat_scores(result.valid or {})
    losses = [(head.weight, flat[f"{name}/loss"]) for name, head in base.heads.items()]
    known = [weight * loss for weight, loss in losses if loss is not None]
    return sum(known) if known and base.evaluate.metric == "loss" else flat.get(base.evaluate.metric)


def read_scores(run: str) -> list[Values]:
    """Return the main validation metric of each of a run's heads, with its confidence interval."""
    analysis = read_record(run).analysis
    return [
        {"head": score.head, "metric": score.metric, "value": score.value}
        | {"interval": score.interval and [*score.interval]}
        for score in main_headlines(flat_scores(analysis["run"]["valid"]), analysis)
    ]


def compare_with_default(default: str, run: str, base: Config) -> list[PairedTest]:
    """Return for each head a paired test of `run` against `default`, on the metric nearest the tuned one."""
    comparison = compare_runs([default, run])
    by_head = {test["head"]: test for test in comparison["tests"]}
    wanted = "loss" if base.evaluate.metric.endswith("loss") else base.evaluate.metric.rpartition("/")[2]
    for test in comparison["more_tests"]:
        if test["measure"].lower().replace(" ", "_").endswith(wanted):
            by_head[test["head"]] = test
    names = {comparison["runs"][0]["run"]: "default", comparison["runs"][1]["run"]: "trial", None: None}
    return [
        test | {"run": "trial", "against": "default", "better": names[test["better"]]}
        for test in by_head.values()
    ]


def rank_trials(trials: Sequence[Trial], goal: str) -> list[Trial]:
    """Sort the finished trials from best to worst, followed by the rest. The earlier trial wins a tie."""
    sign = 1 if goal == "min" else -1
    return sorted(trials, key=lambda trial: (trial.value is None, sign * (trial.value or 0), trial.number))


def beats_default(winner: Trial, n_comparisons: int) -> bool:
    """Return whether the winner is significantly better than the default on some head, and worse on none.

    The best of many would pass a plain test by luck, so p-values are scaled by `n_comparisons` (Bonferroni).
    """
    significant_winners = {
        test["better"]
        for test in winner.against_default
        if test["p_value"] * n_comparisons < SIGNIFICANCE_LEVEL
    }
    return significant_winners == {"trial"}
