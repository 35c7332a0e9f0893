"""A search: the default run, trials on the same prepared data, and the winner again with the test file."""

import contextlib
import dataclasses
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypedDict

from paceline import notices, storage
from paceline.config.loading import split_key
from paceline.config.periods import in_seconds
from paceline.config.schema import Config
from paceline.config.user_config import Stated, Values, lookup, merged
from paceline.engine.checkpoints import Checkpoints
from paceline.engine.jobs import Watcher, Watchers
from paceline.engine.records import Record
from paceline.engine.state import Progress
from paceline.errors import PacelineError, counted, duration, import_extra, shorten
from paceline.metrics import Evaluation
from paceline.run import processes
from paceline.run.folder import Result, RunFolder
from paceline.run.locking import owning
from paceline.run.resume import assets_of
from paceline.workflows.train import Undertaking, see_through, undertaken
from paceline.workflows.tuning import significance
from paceline.workflows.tuning.ledger import Ledger, Trial
from paceline.workflows.tuning.variants import Variants, shares_codecs

if TYPE_CHECKING:
    from paceline.workflows.tuning.study import Suggestion

DEFAULT, TRIAL, BEST = "default", "trial", "best"
USUAL_TRIALS = 20
LEAST_NETWORK_WEIGHT = 0.2
"""With less say in the blend, the network's curve tells too little to prune by."""


class Tuned(TypedDict):
    best: str
    """The winner's run."""
    winner: int
    settings: Values
    """Those in which it differs from the default."""
    beats_default: bool
    metric: str
    valid: Evaluation | None
    test: Evaluation | None
    trials: list[Values]
    """From the best down."""
    importance: dict[str, float]
    seconds: float


def tune_stated(stated: Stated, out: str, trials: int | None, watcher: Watcher) -> Tuned:
    """`budget` is for the whole search here, and not for each run."""
    import_extra("optuna", "tune", "Tuning")
    if trials is not None and (not isinstance(trials, int) or trials < 1):
        raise PacelineError(f"--trials is {trials!r}, but it should be a whole number, 1 or more.")
    if processes.in_group() or (stated.get("machine", "processes") or 1) > 1:
        raise PacelineError("machine.processes: `tune` trains its trials in one process. Leave it out.")
    stated, folder = stated.copy(), storage.resolve(out)
    seconds = in_seconds(budget) if (budget := stated.values.pop("budget", None)) else None
    Ledger.read(folder, stated.get("search") or {})  # a refusal leaves no lock behind
    whole = undertaken(stated, storage.join(folder, BEST), False)
    with owning(folder) as confirm:
        search = _Search(Ledger.read(folder, stated.get("search") or {}), whole, watcher, confirm)
        search.try_more(trials or (None if seconds else USUAL_TRIALS), seconds)
        return search.deliver(storage.redact(storage.join(out, BEST)))


class _Pruned(Exception):
    pass


class _Curve(Watcher):
    """Notes the network's validations, and ends a trial that is behind."""

    def __init__(self, metric: str, is_hopeless: Callable[[int, float], bool] | None = None) -> None:
        self._metric, self._is_hopeless = metric, is_hopeless
        self.points: dict[int, float] = {}

    def started(self, progress: Progress, steps_per_epoch: int, unit: str) -> None:
        self._steps = progress.total_steps

    def recorded(self, record: Record) -> None:
        if record["split"] != "valid" or (value := record["metrics"].get(self._metric)) is None:
            return
        # Trials differ in length, so each score stands for the tenths that have passed since the last.
        for tenth in range(max(self.points, default=0) + 1, round(10 * record["step"] / self._steps) + 1):
            self.points[tenth] = value
            if self._is_hopeless and self._is_hopeless(tenth, value) and record["step"] < self._steps:
                raise _Pruned


class _Search:
    def __init__(
        self, ledger: Ledger, whole: Undertaking, watcher: Watcher, confirm: Callable[[], None]
    ) -> None:
        from paceline.workflows.tuning.study import Study

        self._ledger, self._whole, self._watcher, self._confirm = ledger, whole, watcher, confirm
        self._default = _without_test(whole, storage.join(ledger.folder, DEFAULT))
        stored = self._default.request.stored()
        self._base: Config = stored.settings if stored else self._default.plan()
        if not (self._base.data.valid or self._base.data.folds):
            raise PacelineError("Trials are judged on held-out rows, and there are none. Add --folds 5.")
        self._variants = Variants(whole.family, self._default.dataset, self._base)
        with notices.silenced():
            space = self._variants.space()
        self._study = Study(space, self._base.evaluate.aim, self._base.train.seed)
        self._prunes = self._run_default()
        checkpoint = Checkpoints(self._default.request.folder.location, 1).latest()
        self._fitted = assets_of(checkpoint) if shares_codecs(space) else None

    def try_more(self, most: int | None, seconds: float | None) -> None:
        trials = self._ledger.trials
        while len(trials) < (most or float("inf")):
            spent = sum(trial.seconds for trial in trials)
            if seconds and spent + 2 * spent / len(trials) > seconds:  # one more, and then the winner
                break
            if not (suggestion := self._study.suggest(trials)):
                notices.inform("Every combination in search has been tried.")
                break
            try:
                self._keep(self._tried(suggestion), most)
            except KeyboardInterrupt as stop:
                stop.args = (
                    f"Stopped, with {counted(len(trials), 'trial')} kept. Repeat the command to go on.",
                )
                raise
        RunFolder(storage.join(self._ledger.folder, TRIAL)).clear()

    def deliver(self, best: str) -> Tuned:
        ledger, whole = self._ledger, self._whole
        ranked = significance.ranked(ledger.trials, self._study.goal)
        winner = ranked[0]
        changes = winner.settings if winner.number else {}
        if ledger.delivered != winner.number:
            self._confirm()
            if ledger.delivered is not None:
                whole.request.folder.clear()
            elif whole.request.folder.identity():
                raise PacelineError(f"{best}: this search did not write the run that is there. Move it away.")
            ledger.delivered = winner.number
            ledger.write()
        stated = self._variants.stated(whole.request.stated, changes)
        with notices.silenced():
            config = self._variants.config(changes)
        if changes and not config.language:  # stated parts of a network would otherwise mean that it is alone
            stated.set(("blend", "members"), config.blend.members, "search")
        more = {"data": {"test": stated.get("data", "test")}, "log": stated.get("log") or {}}
        is_done = whole.request.folder.result() is not None
        with notices.silenced() if is_done else contextlib.nullcontext():
            notices.inform(f"Training trial {winner.number} again as {best}.")
            final = Config.model_validate(merged(config.plain(), more))
            result = see_through(self._like(whole, BEST, stated, final), self._watcher)
        return {
            "best": best,
            "winner": winner.number,
            "settings": changes,
            "beats_default": significance.beats_default(winner, max(1, len(ranked) - 1)),
            "metric": self._base.evaluate.metric,
            "valid": result.valid,
            "test": result.test,
            "trials": [{k: v for k, v in dataclasses.asdict(own).items() if k != "curve"} for own in ranked],
            "importance": self._study.importance(ledger.trials),
            "seconds": sum(trial.seconds for trial in ranked) + result.seconds,
        }

    def _run_default(self) -> bool:
        """Gives whether trials are worth pruning."""
        ledger, base, folder = self._ledger, self._base, self._default.request.folder.location
        ledger.write()
        curve = _Curve(base.evaluate.metric)
        with notices.silenced() if ledger.trials else contextlib.nullcontext():
            default = dataclasses.replace(self._default, plan=lambda: base)
            result = see_through(default, Watchers([curve, self._watcher]))
        if not ledger.trials:
            if (value := significance.value_of(result, base)) is None:
                raise PacelineError(
                    f'evaluate.metric: the held-out rows give no "{base.evaluate.metric}". Name another.'
                )
            settings = {name: lookup(base.plain(), split_key(name)) for name in self._study.space}
            points, scores = [*curve.points.items()], significance.scores_of(folder)
            self._keep(Trial(0, "finished", settings, result.seconds, points, value, scores), None)
        weights = result.members.get("network", {"weights": {"": 1.0}})["weights"]
        return max(weights.values()) >= LEAST_NETWORK_WEIGHT

    def _tried(self, suggestion: "Suggestion") -> Trial:
        started, base, folder = time.perf_counter(), self._base, storage.join(self._ledger.folder, TRIAL)
        curve = _Curve(base.evaluate.metric, suggestion.is_hopeless if self._prunes else None)
        RunFolder(folder).clear()
        outcome: dict[str, Any]
        try:
            with notices.silenced():
                config = self._variants.config(suggestion.values)
                trial = self._like(self._default, TRIAL, self._default.request.stated, config)
                outcome = self._judged(see_through(trial, Watchers([curve, self._watcher])), folder)
        except _Pruned:
            outcome = {"state": "pruned"}
        except PacelineError as error:
            outcome = {"state": "failed", "error": storage.redact(str(error))}
        number, seconds = len(self._ledger.trials), time.perf_counter() - started
        return Trial(
            number, settings=suggestion.values, seconds=seconds, curve=[*curve.points.items()], **outcome
        )

    def _judged(self, result: Result, folder: str) -> dict[str, Any]:
        if (value := significance.value_of(result, self._base)) is None:
            raise PacelineError(f"its {self._base.evaluate.metric} is not a number.")
        tests = significance.against(self._default.request.folder.location, folder, self._base)
        return {
            "state": "finished",
            "value": value,
            "scores": significance.scores_of(folder),
            "against_default": tests,
        }

    def _like(self, other: Undertaking, name: str, stated: Stated, config: Config) -> Undertaking:
        folder = RunFolder(storage.join(self._ledger.folder, name))
        request = dataclasses.replace(
            other.request, folder=folder, stated=stated, started=time.perf_counter()
        )
        return dataclasses.replace(other, request=request, plan=lambda: config, fitted=self._fitted)

    def _keep(self, trial: Trial, most: int | None) -> None:
        self._confirm()
        self._ledger.trials.append(trial)
        self._ledger.write()
        leader, metric = (
            significance.ranked(self._ledger.trials, self._study.goal)[0],
            self._base.evaluate.metric,
        )
        outcome = trial.state if trial.value is None else f"{metric} {trial.value:.4g}"
        cause = f" ({shorten(trial.error, 200)})" if trial.error else ""
        title = f"Trial {trial.number}" if trial.number else "Trial 0, the default"
        left = f"; {most - trial.number - 1:,} to go" if most else ""
        notices.inform(
            f"{title}: {outcome}{cause} in {duration(trial.seconds)}. The best is {leader.value:.4g}{left}."
        )


def _without_test(whole: Undertaking, folder: str) -> Undertaking:
    """Trials never open the test file, and no tracker hears of them."""
    stated = whole.dataset.stated.copy()
    stated.values["data"].pop("test", None)
    stated.values.get("log", {}).pop("mlflow", None)
    return undertaken(stated, folder, False)
