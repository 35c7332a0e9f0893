"""The engine's loop at work in a run folder. `train` and `fit` both go through this."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

from torch.nn.modules.batchnorm import _BatchNorm

from paceline import notices, storage
from paceline.config.stated import merged
from paceline.config.training import EngineSettings
from paceline.engine import weights
from paceline.engine.checkpoints import Checkpoint, Checkpoints, Files
from paceline.engine.devices import Placement
from paceline.engine.jobs import Watcher
from paceline.engine.loop import Loop, Outlets, Work
from paceline.engine.ranks import Ranks
from paceline.engine.records import RecordFiles, without_nan
from paceline.errors import PacelineError, counted
from paceline.run.folder import IDENTITY, MODEL, Run, RunFolder
from paceline.run.identity import Identity
from paceline.run.saved import WEIGHTS, SavedModel, write_model

_ASSET = "model/"
SLOW_INPUT_SHARE = 0.3


def stored_files(checkpoint: Checkpoint | None) -> Files | None:
    """The model's vocabularies, which each checkpoint carries."""
    if checkpoint is None:
        return None
    return {
        name.removeprefix(_ASSET): data for name, data in checkpoint.files.items() if name.startswith(_ASSET)
    }


class Running:
    def __init__(
        self,
        folder: RunFolder,
        work: Work,
        settings: EngineSettings,
        placement: Placement,
        ranks: Ranks,
        checkpoints: Checkpoints,
        saved: SavedModel,
        confirm_owner: Callable[[], None],
        watcher: Watcher | None,
    ) -> None:
        self._folder, self._saved, self._ranks = folder, saved, ranks
        self._records = RecordFiles(folder.location, settings.log.tensorboard)
        assets = {_ASSET + name: content for name, content in saved.files.items()}
        outlets = Outlets(
            checkpoints, self._records, assets, confirm_owner, self._write_model, watcher or Watcher()
        )
        self.loop = Loop(work, settings, placement, ranks, outlets)
        self._parameters = sum(parameter.numel() for parameter in work.model.parameters())
        self._resumed_from, self._digest, self._started, self._earlier_seconds = 0, "", 0.0, 0.0

    @property
    def best_is_last(self) -> bool:
        return self.loop.progress.best_step == self.loop.progress.steps_completed

    def begin(self, checkpoint: Checkpoint | None, identity: Identity, longer: bool) -> None:
        """Take up the checkpoint. Only then, when nothing is left to refuse, is the folder written to."""
        self._describe()
        loop, place = self.loop, storage.redact(self._folder.location)
        if checkpoint is not None:
            loop.resume(checkpoint)
            if longer and loop.planned_steps < loop.progress.total_steps:
                raise PacelineError(
                    f"{place}: this run has {loop.progress.total_steps:,} steps, and --extend asks for "
                    f"{loop.planned_steps:,} in all. Ask for more than it has."
                )
            self._resumed_from = loop.progress.steps_completed
            self._earlier_seconds = sum(loop.progress.seconds.values())
            notices.inform(f"Resuming from step {self._resumed_from:,}.")
            restarts = sorted({*loop.settings.train.restarts, *loop.progress.segment_ends[:-1]})
            settings = merged(identity.settings, {"train": {"restarts": restarts}})
            identity = dataclasses.replace(identity, settings=settings)
        elif longer:
            raise PacelineError(
                f"{place}: this run has no whole checkpoint to extend. Train on from its model in another "
                "folder, with start_from.run."
            )

        def store() -> None:
            loop.outlets.confirm_owner()
            loop.outlets.assets[IDENTITY] = self._folder.begin(identity)

        self._ranks.from_first(store)

    def _describe(self) -> None:
        loop, model = self.loop, self.loop.work.model
        machine = loop.stepper.placement.describe()
        processes = counted(self._ranks.count, "process", "processes")
        notices.inform(
            f"{counted(self._parameters, 'parameter')}, {counted(loop.planned_steps, 'step')}, on "
            f"{machine['device']} ({processes}, {counted(machine['threads'], 'thread')})."
        )
        sliced = self._ranks.count * loop.settings.train.accumulate > 1
        if sliced and any(isinstance(module, _BatchNorm) for module in model.modules()):
            notices.warn(
                "Batch normalisation sees only a slice of each batch, so results depend on the slicing."
            )

    def train(self, started: float) -> None:
        """To the end. The model is left holding the weights to deliver."""
        loop, self._started = self.loop, started
        loop.progress.spend("preparation", time.perf_counter() - started)
        if self._ranks.is_first and loop.state.best_weights is not None and not loop.progress.finished:
            self._write_model(loop.state.best_weights)
        loop.run()
        self._digest, self._delivered = weights.digest(loop.work.model), loop.delivered_weights()
        weights.load_into(
            loop.work.model, weights.from_bytes(self._delivered, "the best model"), "the best model"
        )
        waited, worked = (loop.progress.seconds.get(activity, 0.0) for activity in ("input", "steps"))
        if waited > max(2.0, SLOW_INPUT_SHARE * (waited + worked)):
            notices.warn(
                f"Training waited for its input {waited / (waited + worked):.0%} of the time. Raise "
                "machine.prefetch, or put the cache on a faster disk; `paceline speed` shows more."
            )
        if loop.progress.skipped_steps:
            notices.warn(
                f"{counted(loop.progress.skipped_steps, 'step')} had no finite gradient and changed nothing."
            )

    def deliver(
        self, fitted: dict[str, Any], valid: dict[str, Any] | None, test: dict[str, Any] | None
    ) -> Run:
        progress = self.loop.progress
        if self._ranks.is_first:
            self.loop.outlets.confirm_owner()
            self._write_model(self._delivered, fitted)
            self._records.upload(bytes(self.loop.state.log))
        return Run(
            steps=progress.steps_completed,
            resumed_from_step=self._resumed_from,
            parameters=self._parameters,
            final_weights_sha256=self._digest,
            seconds=self._earlier_seconds + time.perf_counter() - self._started,
            items_per_second=progress.items_per_second,
            valid=without_nan(valid),
            test=without_nan(test),
        )

    def finish(self, run: Run) -> Run:
        self._ranks.from_first(lambda: self._folder.finish(run))
        return run

    def _write_model(self, content: bytes, fitted: dict[str, Any] | None = None) -> None:
        model = dataclasses.replace(
            self._saved, files=self._saved.files | {WEIGHTS: content}, fitted=fitted or {}
        )
        write_model(self._folder.path(MODEL), model)
