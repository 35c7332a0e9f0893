"""A training session: it begins a run in its folder, and then writes the model, the report and the result.

It imports no torch. A run that has a network trains it through `run/trainer.py`.
"""

import dataclasses
import json
import platform
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from paceline import __version__, notices, storage
from paceline.config.user_config import Values
from paceline.engine.jobs import Watcher
from paceline.engine.records import Logged, Record, RecordFiles, as_line, without_nan
from paceline.engine.state import Progress
from paceline.metrics import Evaluation, Metrics
from paceline.run import record
from paceline.run.folder import ANALYSIS, MODEL, Result
from paceline.run.identity import Identity
from paceline.run.record import Analysis, RunRecord
from paceline.run.resume import OpenedRun, ProcessGroup, RunLock
from paceline.run.saved import SCORES, Files, SavedModel, write_model


@dataclass(frozen=True)
class Scores:
    result: Evaluation
    metrics: Metrics
    """The same metrics, flattened as `metrics.jsonl` holds them."""


@dataclass(frozen=True)
class Outcome:
    """What a family computes after training: fitted values, final metrics and extra files."""

    fitted: Values = field(default_factory=dict)
    valid: Scores | None = None
    test: Scores | None = None
    analyse: Callable[[], Analysis] = Analysis
    """Computes the analysis for the report. Only rank 0 calls it."""
    members: dict[str, Values] = field(default_factory=dict)
    model_files: Files = field(default_factory=dict)
    run_files: Files = field(default_factory=dict)
    """Extra files for the run's folder, as `model_files` are for the model's."""


@dataclass(frozen=True)
class FitRecord:
    """How the fitting went. The defaults describe a run that has no network."""

    weights_sha256: str
    progress: Progress = field(default_factory=lambda: Progress([0]))
    log: bytes = b""
    parameters: int = 0
    resumed_from_step: int = 0
    earlier_seconds: float = 0.0
    machine: Values = field(default_factory=dict)
    on_saved: Callable[[], None] = lambda: None
    """This is called once the model's folder holds the final weights."""


class Session:
    """One process's part in training a run, from the locking of its folder to its result."""

    def __init__(
        self,
        lock: RunLock,
        opened: OpenedRun,
        ranks: ProcessGroup,
        watcher: Watcher,
        report: Callable[[RunRecord], None] | None,
    ) -> None:
        """If `report` is None, the run is neither analysed nor reported on."""
        self.lock, self.opened, self.ranks, self.watcher, self._report = lock, opened, ranks, watcher, report
        self.folder = lock.request.folder
        self.records = RecordFiles(self.folder.location, opened.settings.log.tensorboard)

    @property
    def elapsed_seconds(self) -> float:
        return time.perf_counter() - self.lock.request.started

    def begin(self, identity: Identity) -> bytes:
        """Write the run's identity, and return that file. Nothing may be written to the folder before."""

        def write() -> bytes:
            self.lock.confirm()
            return self.folder.begin(identity)

        content = self.ranks.from_first(write)
        self.lock.begun.set()
        return content

    def write_model(self, model: SavedModel) -> None:
        write_model(self.folder.path(MODEL), model)

    def finish(self, model: SavedModel, outcome: Outcome, fit: FitRecord) -> Result:
        """Write the model with its calibration and scores added, then the report and the result."""
        progress, scored = fit.progress, {"valid": outcome.valid, "test": outcome.test}
        results = {split: without_nan(scores.result) for split, scores in scored.items() if scores}
        # A training loop has logged its own validations.
        log = fit.log + b"".join(
            self.log(progress.steps_completed, split, scores.metrics, {})
            for split, scores in scored.items()
            if scores and (split == "test" or not fit.log)
        )
        if self.ranks.is_first:
            self.lock.confirm()
            # With its scores, a model that is copied out of its run can still say how good it is.
            scores_file = {SCORES: json.dumps(results).encode()} if results else {}
            files = model.files | outcome.model_files | scores_file
            self.write_model(dataclasses.replace(model, files=files, fitted=outcome.fitted))
            fit.on_saved()
            for name, content in outcome.run_files.items():
                storage.write(self.folder.path(name), content)
            self.records.upload(log)
        result = Result(
            steps=progress.steps_completed,
            resumed_from_step=fit.resumed_from_step,
            parameters=fit.parameters,
            final_weights_sha256=fit.weights_sha256,
            seconds=fit.earlier_seconds + self.elapsed_seconds,
            items_per_second=progress.items_per_second,
            valid=results.get("valid"),
            test=results.get("test"),
            members=without_nan(outcome.members),
            untuned=without_nan(progress.start) or None,
        )
        if self.ranks.is_first and self._report:
            self._write_analysis(result, fit, outcome.analyse(), self._report)
        self.ranks.from_first(lambda: self.folder.finish(result))
        return result

    def log(self, step: int, split: str, metrics: Logged, timing: dict[str, float]) -> bytes:
        """Log metrics and notify the watcher, and return their line of `metrics.jsonl`."""
        timing = timing | {"time": time.time()}
        entry = Record(step=step, split=split, metrics=without_nan(metrics), timing=timing)
        if self.ranks.is_first:
            self.records.add(entry)
        self.watcher.recorded(entry)
        return as_line(entry)

    def _write_analysis(
        self, result: Result, fit: FitRecord, family_analysis: Analysis, report: Callable[[RunRecord], None]
    ) -> None:
        """Write `analysis.json`, and then the report."""
        analysis: Analysis = {
            "format": record.FORMAT,
            "run": dataclasses.asdict(result),
            "best_step": fit.progress.best_step,
            "seconds": fit.progress.seconds,
            "machine": fit.machine,
            "versions": {"paceline": __version__, "python": platform.python_version()},
            **family_analysis,
        }
        storage.write(self.folder.path(ANALYSIS), json.dumps(analysis).encode())
        try:
            report(record.read_record(self.folder.location, analysis))
        except Exception as error:  # A failing report must not keep the run from finishing.
            notices.warn(f"The report could not be written: {error!r}. Try `paceline report` on this run.")
