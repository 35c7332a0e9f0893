"""The training session that `train` and `fit` share: resume, run the loop, save the model and report."""

import dataclasses
import json
import platform
import time
from collections.abc import Callable
from typing import Any

from torch.nn.modules.batchnorm import _BatchNorm

from paceline import __version__, notices, storage
from paceline.config.user_config import Values, deep_merge
from paceline.engine import weights
from paceline.engine.checkpoints import Checkpoints
from paceline.engine.hardware import Hardware
from paceline.engine.jobs import Watcher
from paceline.engine.loop import Loop, RunOutputs
from paceline.engine.ranks import Ranks
from paceline.engine.records import RecordFiles, without_nan
from paceline.errors import PacelineError, pluralize
from paceline.run import record
from paceline.run.folder import ANALYSIS, IDENTITY, MODEL, Result
from paceline.run.frozen import FrozenWeights
from paceline.run.identity import Identity
from paceline.run.record import Analysis, RunRecord
from paceline.run.resume import ASSET, OpenedRun, RunLock
from paceline.run.saved import WEIGHTS, Files, write_model
from paceline.run.training import TrainContext, Training, scores_file

SLOW_INPUT_SHARE = 0.3


@dataclasses.dataclass(frozen=True)
class SessionHooks:
    """The callbacks that differ between the callers of a session."""

    training: Callable[[TrainContext], Training]
    report: Callable[[RunRecord], None] | None
    """Writes the report. If it is None, the run is not analysed either."""
    watcher: Watcher | None = None


def run_session(lock: RunLock, opening: OpenedRun, hooks: SessionHooks, ranks: Ranks) -> Result:
    """Start or resume a run, train it to the end, and write its model and report."""
    settings = opening.settings
    context = TrainContext(lock.enter_context(Hardware(settings.machine, ranks)), ranks, opening.checkpoint)
    session = _Session(lock, hooks.training(context), settings, context, opening.checkpoints, hooks.watcher)
    session.begin(opening.identity, opening.is_extended)
    lock.begun.set()
    session.train()
    return session.deliver(hooks.report)


class _Session:
    def __init__(
        self,
        lock: RunLock,
        training: Training,
        settings: Any,
        context: TrainContext,
        checkpoints: Checkpoints,
        watcher: Watcher | None,
    ) -> None:
        self._folder, self._started = lock.request.folder, lock.request.started
        self._training, self._context, self._ranks = training, context, context.ranks
        self._records = RecordFiles(self._folder.location, settings.log.tensorboard)
        self._frozen = FrozenWeights(training.work.model, checkpoints)
        assets = {ASSET + name: content for name, content in training.saved.files.items()}
        outputs = RunOutputs(
            checkpoints, self._records, assets, lock.confirm, self._write_model, watcher or Watcher()
        )
        self.loop = Loop(training.work, settings, context.place(training.work), context.ranks, outputs)
        self._parameters = sum(parameter.numel() for parameter in training.work.model.parameters())
        self._resumed_from, self._earlier_seconds = 0, 0.0

    def begin(self, identity: Identity, is_extended: bool) -> None:
        """Restore the checkpoint, if any. The folder is written to only after every check has passed."""
        self._announce()
        loop, location = self.loop, storage.redact(self._folder.location)
        if self._context.checkpoint is not None:
            loop.resume(self._context.checkpoint)
            if is_extended and loop.planned_steps < loop.progress.total_steps:
                raise PacelineError(
                    f"{location}: this run has {loop.progress.total_steps:,} steps, and --extend asks for "
                    f"{loop.planned_steps:,} in all. Ask for more than it has."
                )
            self._resumed_from = loop.progress.steps_completed
            self._earlier_seconds = sum(loop.progress.seconds.values())
            notices.inform(f"Resuming from step {self._resumed_from:,}.")
            restarts = sorted({*loop.settings.train.restarts, *loop.progress.segment_ends[:-1]})
            settings = deep_merge(identity.settings, {"train": {"restarts": restarts}})
            identity = dataclasses.replace(identity, settings=settings)
        elif is_extended:
            raise PacelineError(
                f"{location}: this run has no whole checkpoint to extend. Train on from its model in another "
                "folder, with start_from.run."
            )

        def store() -> None:
            loop.outlets.confirm_owner()
            loop.outlets.assets[IDENTITY] = self._folder.begin(identity)
            loop.outlets.assets.update(self._frozen.keep())

        self._ranks.from_first(store)

    def train(self) -> None:
        """Run the training loop, and warn about slow input or skipped steps."""
        loop = self.loop
        loop.progress.add_seconds("preparation", time.perf_counter() - self._started)
        if self._ranks.is_first and loop.state.best_weights is not None and not loop.progress.finished:
            self._write_model(loop.state.best_weights)
        loop.run()
        waited, worked = (loop.progress.seconds.get(activity, 0.0) for activity in ("input", "steps"))
        if waited > max(2.0, SLOW_INPUT_SHARE * (waited + worked)):
            notices.warn(
                f"Training waited for its input {waited / (waited + worked):.0%} of the time. Raise "
                "machine.prefetch, or put the cache on a faster disk; `paceline speed` shows more."
            )
        if loop.progress.skipped_steps:
            notices.warn(
                f"{pluralize(loop.progress.skipped_steps, 'step')} had no finite gradient and "
                "changed nothing."
            )

    def deliver(self, report: Callable[[RunRecord], None] | None) -> Result:
        """Write the final model, report and result. The network is left holding the final weights."""
        loop, progress, network = self.loop, self.loop.progress, self.loop.work.model
        digest, final_weights = weights.digest(network), loop.final_weights()
        weights.load_changing(network, final_weights, "the best model")
        if progress.best_step == 0:
            notices.warn(
                "Tuning did not improve on the pretrained model, so that is delivered as it came. Try a "
                "lower train.optimizer.lr, or more text."
            )
        outcome = self._training.conclude(progress)
        if outcome.test:
            loop.record("test", outcome.test.metrics, {})
        if self._ranks.is_first:
            loop.outlets.confirm_owner()
            self._write_model(final_weights, outcome.fitted, outcome.model_files | scores_file(outcome))
            self._frozen.release()
            for name, content in outcome.run_files.items():
                storage.write(self._folder.path(name), content)
            self._records.upload(bytes(loop.state.log))
        run = Result(
            steps=progress.steps_completed,
            resumed_from_step=self._resumed_from,
            parameters=self._parameters,
            final_weights_sha256=digest,
            seconds=self._earlier_seconds + time.perf_counter() - self._started,
            items_per_second=progress.items_per_second,
            valid=without_nan(outcome.valid and outcome.valid.result),
            test=without_nan(outcome.test and outcome.test.result),
            members=without_nan(outcome.members),
            untuned=without_nan(progress.start) or None,
        )
        if self._ranks.is_first and report:
            self._write_analysis(run, outcome.account(), report)
        self._ranks.from_first(lambda: self._folder.finish(run))
        return run

    def _announce(self) -> None:
        """Tell the user the size of the run and its hardware, and warn if batch norm sees split batches."""
        loop, model = self.loop, self.loop.work.model
        machine = loop.stepper.placement.describe()
        processes = pluralize(self._ranks.count, "process", "processes")
        notices.inform(
            f"{pluralize(self._parameters, 'parameter')}, {pluralize(loop.planned_steps, 'step')}, on "
            f"{machine['device']} ({processes}, {pluralize(machine['threads'], 'thread')})."
        )
        is_batch_split = self._ranks.count * loop.settings.train.accumulate > 1
        if is_batch_split and any(isinstance(module, _BatchNorm) for module in model.modules()):
            notices.warn(
                "Batch normalisation sees only a slice of each batch, so results depend on the slicing."
            )

    def _write_analysis(
        self, run: Result, family_analysis: Analysis, report: Callable[[RunRecord], None]
    ) -> None:
        """Write `analysis.json`, and then the report."""
        analysis: Analysis = {
            "format": record.FORMAT,
            "run": dataclasses.asdict(run),
            "best_step": self.loop.progress.best_step,
            "seconds": self.loop.progress.seconds,
            "machine": self.loop.stepper.placement.describe(),
            "versions": {"paceline": __version__, "python": platform.python_version()},
            **family_analysis,
        }
        storage.write(self._folder.path(ANALYSIS), json.dumps(analysis).encode())
        try:
            report(record.read_record(self._folder.location, analysis))
        except Exception as error:  # A failing report must not keep the run from finishing.
            notices.warn(f"The report could not be written: {error!r}. Try `paceline report` on this run.")

    def _write_model(
        self, content: bytes, fitted: Values | None = None, extra_files: Files | None = None
    ) -> None:
        saved = self._training.saved
        model = dataclasses.replace(
            saved,
            files=saved.files | {WEIGHTS: self._frozen.added_to(content)} | (extra_files or {}),
            fitted=fitted or {},
        )
        write_model(self._folder.path(MODEL), model)
