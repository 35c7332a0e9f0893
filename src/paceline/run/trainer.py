"""Training a session's network: resuming it, running the loop, and handing over its final weights."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Generic, TypeVar

from torch.nn.modules.batchnorm import _BatchNorm

from paceline import notices, storage
from paceline.config.user_config import deep_merge
from paceline.engine import weights
from paceline.engine.hardware import Hardware
from paceline.engine.loop import Loop, RunOutputs
from paceline.engine.ranks import Ranks
from paceline.errors import PacelineError, pluralize
from paceline.run.folder import IDENTITY, Result
from paceline.run.frozen import FrozenWeights
from paceline.run.identity import Identity
from paceline.run.resume import ASSET
from paceline.run.saved import WEIGHTS, SavedModel
from paceline.run.session import FitRecord, Session
from paceline.run.training import NetworkWork, TrainContext, Training

SLOW_INPUT_SHARE = 0.3

W = TypeVar("W", bound=NetworkWork)


def train_alone(session: Session, build: Callable[[TrainContext], Training]) -> Result:
    """Train a run whose only model is a network, such as a language model."""
    trainer = NetworkTrainer(session, build)
    trainer.train()
    model, fit = trainer.load_final_weights()
    return session.finish(model, trainer.network.conclude(fit.progress), fit)


class NetworkTrainer(Generic[W]):
    """Builds a network on the run's hardware, restores its checkpoint, and begins the session."""

    def __init__(self, session: Session, build: Callable[[TrainContext], W]) -> None:
        opened, ranks = session.opened, session.ranks if isinstance(session.ranks, Ranks) else Ranks()
        self.hardware = session.lock.enter_context(Hardware(opened.settings.machine, ranks))
        context = TrainContext(self.hardware, ranks, opened.checkpoint)
        self._session, self.network = session, build(context)
        work = self.network.work
        self._frozen = FrozenWeights(work.model, opened.checkpoints)
        assets = {ASSET + name: content for name, content in self.network.saved.files.items()}
        outputs = RunOutputs(
            opened.checkpoints,
            session.records,
            assets,
            session.lock.confirm,
            session.log,
            self._write_model,
            session.watcher,
        )
        self.loop = Loop(work, opened.settings, context.place(work), ranks, outputs)
        self._parameters = sum(parameter.numel() for parameter in work.model.parameters())
        self._announce()
        identity = self._resume()
        self._resumed_from = self.loop.progress.steps_completed
        self._earlier_seconds = sum(self.loop.progress.seconds.values())
        assets[IDENTITY] = session.begin(identity)
        assets.update(ranks.from_first(self._frozen.keep))

    def train(self, before_step: Callable[[], None] = lambda: None) -> None:
        """Train to the end, and warn about slow input or skipped steps."""
        loop = self.loop
        loop.progress.add_seconds("preparation", self._session.elapsed_seconds)
        if loop.ranks.is_first and loop.state.best_weights is not None and not loop.progress.finished:
            self._write_model(loop.state.best_weights)
        with contextlib.closing(loop.steps()) as steps:
            for _ in steps:
                before_step()
        waited, worked = (loop.progress.seconds.get(activity, 0.0) for activity in ("input", "steps"))
        if waited > max(2.0, SLOW_INPUT_SHARE * (waited + worked)):
            remedy = "Raise machine.prefetch, or put the cache on a faster disk; `paceline speed` shows more."
            if getattr(loop.work.batches, "runs_in_order", False):
                remedy = "Give fit a DataLoader with more workers."
            notices.warn(
                f"Training waited for its input {waited / (waited + worked):.0%} of the time. {remedy}"
            )
        if skipped := loop.progress.skipped_steps:
            notices.warn(f"{pluralize(skipped, 'step')} had no finite gradient and changed nothing.")

    def load_final_weights(self) -> tuple[SavedModel, FitRecord]:
        """Load the best weights into the network, and return the model that holds them."""
        loop, network = self.loop, self.loop.work.model
        digest, final_weights = weights.digest(network), loop.final_weights()
        weights.load_changing(network, final_weights, "the best model")
        if loop.progress.best_step == 0:
            notices.warn(
                "Tuning did not improve on the pretrained model, so that is delivered as it came. Try a "
                "lower train.optimizer.lr, or more text."
            )
        return self._with_weights(final_weights), FitRecord(
            digest,
            loop.progress,
            bytes(loop.state.log),
            self._parameters,
            self._resumed_from,
            self._earlier_seconds,
            loop.stepper.placement.describe(),
            self._frozen.release,
        )

    def _resume(self) -> Identity:
        """Restore any checkpoint, and return the run's identity with the restarts that it has had."""
        loop, opened = self.loop, self._session.opened
        location = storage.redact(self._session.folder.location)
        if opened.checkpoint is None:
            if opened.is_extended:
                raise PacelineError(
                    f"{location}: this run has no whole checkpoint to extend. Train on from its model in "
                    "another folder, with start_from.run."
                )
            return opened.identity
        loop.resume(opened.checkpoint)
        if opened.is_extended and loop.planned_steps < loop.progress.total_steps:
            raise PacelineError(
                f"{location}: this run has {loop.progress.total_steps:,} steps, and --extend asks for "
                f"{loop.planned_steps:,} in all. Ask for more than it has."
            )
        notices.inform(f"Resuming from step {loop.progress.steps_completed:,}.")
        restarts = sorted({*loop.settings.train.restarts, *loop.progress.segment_ends[:-1]})
        settings = deep_merge(opened.identity.settings, {"train": {"restarts": restarts}})
        return dataclasses.replace(opened.identity, settings=settings)

    def _announce(self) -> None:
        """Tell the user the size of the run and its hardware, and warn if batch norm sees split batches."""
        loop, model = self.loop, self.loop.work.model
        machine = loop.stepper.placement.describe()
        processes = pluralize(loop.ranks.count, "process", "processes")
        notices.inform(
            f"{pluralize(self._parameters, 'parameter')}, {pluralize(loop.planned_steps, 'step')}, on "
            f"{machine['device']} ({processes}, {pluralize(machine['threads'], 'thread')})."
        )
        is_batch_split = loop.ranks.count * loop.settings.train.accumulate > 1
        if is_batch_split and any(isinstance(module, _BatchNorm) for module in model.modules()):
            notices.warn(
                "Batch normalisation sees only a slice of each batch, so results depend on the slicing."
            )

    def _with_weights(self, content: bytes) -> SavedModel:
        """Return the saved model with the given serialized weights, plus the frozen ones."""
        saved = self.network.saved
        return dataclasses.replace(saved, files=saved.files | {WEIGHTS: self._frozen.added_to(content)})

    def _write_model(self, content: bytes) -> None:
        self._session.write_model(self._with_weights(content))
