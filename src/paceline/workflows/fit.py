"""The `fit` function, which trains a user's own `nn.Module`."""

import contextlib
import functools
import hashlib
import inspect
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from paceline import notices, storage
from paceline.api_messages import python_messages
from paceline.callbacks.hook import OnRecord, make_callbacks
from paceline.callbacks.mirror import log_to_mlflow
from paceline.config import loading
from paceline.config.periods import in_steps
from paceline.config.training import EngineSettings, Train
from paceline.config.user_config import UserConfig
from paceline.config.validation import check_user_config, validate
from paceline.engine import pytree, schedules, torch_globals, weights
from paceline.engine.code_hash import hash_code
from paceline.engine.evaluation import mean_totals
from paceline.engine.jobs import Job, Watchers
from paceline.engine.loaders import LoaderBatches, make_loader
from paceline.engine.loop import Work
from paceline.engine.ranks import join_process_group
from paceline.engine.state import Progress
from paceline.engine.task import Batch, Batches
from paceline.engine.torch_optimizer import TorchOptimizer
from paceline.errors import PacelineError
from paceline.run.folder import RunFolder
from paceline.run.identity import CODE
from paceline.run.resume import OpenedRun, Request, RunLock, open_run
from paceline.run.saved import SavedModel
from paceline.run.session import Outcome, Scores, Session
from paceline.run.trainer import train_alone
from paceline.run.training import TrainContext, Training
from paceline.workflows.finished import Run
from paceline.workflows.report import write_page

_CODE_AFTER_FIT: WeakKeyDictionary[nn.Module, dict[str, str]] = WeakKeyDictionary()
"""Training may change a model's attributes. This maps its hash afterwards to the one that it began with."""


@python_messages()
def fit(
    model: nn.Module,
    batches: Any,
    *,
    out: str | os.PathLike[str],
    valid: Any = None,
    epochs: float | None = None,
    steps: int | None = None,
    optimizer: Callable[[list[nn.Parameter]], torch.optim.Optimizer] | None = None,
    scheduler: Callable[[torch.optim.Optimizer], Any] | None = None,
    scheduler_every: int | str = 1,
    jobs: Sequence[Job] = (),
    overrides: Mapping[str, Any] | None = None,
    extend: bool = False,
    on_record: OnRecord | None = None,
    progress: bool = True,
) -> Run:
    """Train a module that has a `step` method, or resume the run in `out`.

    Args:
        model: A module whose `step(batch, carry)` returns `({"loss": (sum, count)}, carry)`. It ends
            holding the best weights.
        batches: A `DataLoader`, a map-style `Dataset`, a list of batches, or anything with a length and
            `batch(epoch, index)`.
        out: The run's folder.
        valid: The validation data, in any of the same forms.
        epochs: The number of passes over `batches`.
        steps: The number of optimizer steps. Training ends at whichever limit comes first.
        optimizer: A function from the trainable parameters to a `torch.optim` optimizer.
        scheduler: A function from that optimizer to a learning rate scheduler.
        scheduler_every: The period between the scheduler's steps, such as 1 (a step) or "1 epoch".
            `ReduceLROnPlateau` steps at each validation instead.
        jobs: Functions to call periodically.
        overrides: The engine's settings, as in `{"train.clip": 1.0}`.
        extend: Allow more epochs or steps than the run in `out` has.
        on_record: A function that is called with each record of the log.
        progress: Show a progress bar.

    Returns:
        The finished run, with its validation scores in `valid`.

    Example:
        loader = DataLoader(dataset, batch_size=32, shuffle=True, collate_fn=pad)
        run = fit(model, loader, out="runs/own", epochs=3, optimizer=torch.optim.AdamW)
    """
    started, folder = time.perf_counter(), RunFolder(storage.resolve(os.fspath(out)))
    _require_step(model)
    batch_size = batches.batch_size if isinstance(batches, DataLoader) else None
    arguments = {"train.epochs": epochs, "train.steps": steps, "train.batch_size": batch_size}
    user_config = UserConfig(places={(): "fit"})
    loading.apply_overrides(user_config, overrides or {})
    _refuse_conflicts(user_config, batch_size, optimizer, scheduler, scheduler_every)
    loading.apply_overrides(user_config, {k: v for k, v in arguments.items() if v is not None})
    check_user_config(EngineSettings, user_config)
    settings = validate(EngineSettings, user_config.values, user_config)
    if not folder.holds_work():  # a run that has begun keeps the direction that it had
        settings.evaluate.require_direction()
    if settings.machine.processes > 1:
        raise PacelineError("fit cannot start more processes itself. Start your script with torchrun.")

    with contextlib.ExitStack() as stack:
        stack.enter_context(torch_globals.random_state())  # a dataset's batches reseed the global generators
        train = _as_batches(batches, settings.train, stack, training=True)
        held_out = None if valid is None else _as_batches(valid, settings.train, stack, training=False)
        shapes = repr([(name, list(tensor.shape)) for name, tensor in weights.named_tensors(model).items()])
        hash_now = functools.partial(hash_code, model, optimizer, scheduler)
        code = _CODE_AFTER_FIT.get(model, {}).get(code := hash_now(), code)
        stack.callback(lambda: _CODE_AFTER_FIT.update({model: {hash_now(): code}}))
        contents = {"model": hashlib.sha256(shapes.encode()).hexdigest(), "batches": _fingerprint(train)}
        contents |= {CODE: code} | ({"valid": _fingerprint(held_out)} if held_out else {})
        updater = None
        if optimizer is not None:
            updater = TorchOptimizer(model, optimizer, scheduler, in_steps(scheduler_every, len(train)) or 1)
            updater.check_plateau(settings.evaluate.direction if held_out else None)
            updater.check_length(schedules.total_steps(settings.train, len(train)))
            contents |= updater.describe()

        def build_training(context: TrainContext) -> Training:
            score = functools.partial(mean_totals, model, held_out, context.ranks) if held_out else None
            work = Work(model, train, score, jobs=jobs, has_custom_step=True, optimizer=updater)
            return _ModuleTraining(work)

        trackers = stack.enter_context(log_to_mlflow(user_config, folder))
        ranks = stack.enter_context(join_process_group())
        request = Request(folder, user_config, EngineSettings, lambda _: contents, extend, started)
        lock = stack.enter_context(RunLock(request))
        watcher = Watchers([*trackers, *make_callbacks(on_record, progress)])
        ranks.from_first(lock.take)
        opened = open_run(lock, lambda: settings, ranks)
        ranks.from_first(lambda: _check_code(folder, opened))
        session = Session(lock, opened, ranks, watcher, write_page)
        return Run.at(folder.location, train_alone(session, build_training))


def _require_step(model: Any) -> None:
    with contextlib.suppress(AttributeError, TypeError):
        inspect.signature(model.step).bind("batch", "carry")
        if isinstance(model, nn.Module):
            return
    raise PacelineError(
        "fit needs an nn.Module with a method step(self, batch, carry). Add one. The carry is a recurrent "
        "model's state, which any other model ignores."
    )


def _refuse_conflicts(
    user_config: UserConfig, batch_size: int | None, optimizer: Any, scheduler: Any, scheduler_every: Any
) -> None:
    """Raise if an argument of `fit` would leave a setting without effect."""
    for key, is_replaced, argument in (
        ("batch_size", batch_size not in (None, user_config.get("train", "batch_size")), "the DataLoader"),
        ("optimizer", optimizer is not None, "optimizer="),
        ("schedule", scheduler is not None, "scheduler="),
    ):
        if is_replaced and user_config.get("train", key) is not None:
            raise PacelineError(f"fit: {argument} replaces train.{key}. Leave that out of the overrides.")
    if scheduler is not None and optimizer is None:
        raise PacelineError("fit: scheduler= needs a torch optimizer. Add optimizer=torch.optim.AdamW.")
    with contextlib.suppress(ValueError):
        if in_steps(scheduler_every, 1):
            return
    raise PacelineError(f'fit: scheduler_every is {scheduler_every!r}. Give steps, such as 1, or "1 epoch".')


def _check_code(folder: RunFolder, opened: OpenedRun) -> None:
    """Refuse to hand back a run that other code finished. One that trains on gets a warning."""
    stored = folder.identity()
    if not (stored and opened.checkpoint):
        return
    location, is_finished = storage.redact(folder.location), folder.result() and not opened.is_extended
    if CODE not in stored.contents:
        notices.inform(f"{location} is from before 0.3.0, so a change to the model's code would not show.")
    if stored.contents.get(CODE) in (None, opened.identity.contents[CODE]):
        if is_finished:  # most scripts do not seed their initial weights, so a change to those tells nothing
            notices.warn(
                f"{location} has finished, so nothing is trained, and its weights replace the model's. To "
                "train from other initial weights, choose another folder with --out."
            )
    elif is_finished:
        raise PacelineError(
            f"{location} holds a finished run of other code, and was not touched: the model's methods, its "
            "attributes or something that they use has changed. Choose another folder with --out, or add "
            "--extend with more epochs to train on from its weights."
        )
    else:
        notices.warn(
            f"The model's code has changed since the first {opened.checkpoint.step:,} steps, and training "
            "goes on from them. For a run of the new code alone, choose another folder with --out."
        )


@dataclass(frozen=True)
class _ModuleTraining:
    """The `Training` for a user's module, which saves no preprocessing and has no test split."""

    work: Work
    saved = SavedModel("module", {}, {})

    def conclude(self, progress: Progress) -> Outcome:
        """Return the best validation scores, or else the latest, as the run's outcome."""
        valid = progress.best or progress.valid
        return Outcome(valid=Scores(valid, valid) if self.work.validate else None)


class _ListBatches(list[Batch]):
    """A list of ready-made batches, served in the same order in every epoch."""

    def batch(self, epoch: int, index: int) -> Batch:
        return self[index]


def _as_batches(source: Any, train: Train, stack: contextlib.ExitStack, training: bool) -> Batches:
    """Adapt a batch source, a list of batches, a `DataLoader` or a `Dataset` to the `Batches` protocol."""
    batches: Batches
    is_sized = hasattr(source, "__len__")
    if is_sized and callable(getattr(source, "batch", None)) and not isinstance(source, Dataset):
        batches = source
    elif isinstance(source, list | tuple):
        batches = _ListBatches(source)
    elif isinstance(source, DataLoader) or (
        is_sized and hasattr(source, "__getitem__") and not isinstance(source, IterableDataset | Mapping)
    ):
        if not isinstance(source, DataLoader):
            source = make_loader(source, train.batch_size, train.seed if training else None)
        batches = stack.enter_context(contextlib.closing(LoaderBatches(source, train.seed, not training)))
    else:
        raise PacelineError(
            f"fit cannot train from a {type(source).__name__}: an iterator cannot be asked for batch i of "
            "epoch e, so a stopped run could not resume. Give a DataLoader, a map-style Dataset, a list of "
            "batches, or array_batches(...)."
        )
    if not len(batches):
        raise PacelineError(
            f"fit: there are no {'training' if training else 'validation'} batches. Give at least one."
        )
    return batches


def _fingerprint(batches: Batches) -> str:
    """Hash the number of batches and the first and last batch. Reading all could take as long as an epoch."""
    hasher = hashlib.sha256(str(len(batches)).encode())
    for index in (0, len(batches) - 1):
        for leaf in pytree.leaves(pytree.as_tensors(batches.batch(0, index))):
            if isinstance(leaf, Tensor) and not leaf.is_sparse:
                hasher.update(leaf.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()
