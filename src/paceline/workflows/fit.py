"""The `fit` function, which trains a user's own `nn.Module`."""

import functools
import hashlib
import os
import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset, IterableDataset, default_collate

from paceline import seeds, storage
from paceline.api_messages import python_messages
from paceline.callbacks.hook import OnRecord, make_callbacks
from paceline.callbacks.mirror import log_to_mlflow
from paceline.config import loading
from paceline.config.training import EngineSettings
from paceline.config.user_config import UserConfig
from paceline.config.validation import check_user_config, validate
from paceline.engine import pytree, torch_globals, weights
from paceline.engine.evaluation import mean_totals
from paceline.engine.jobs import Job, Watchers
from paceline.engine.loop import Work
from paceline.engine.ranks import join_process_group
from paceline.engine.state import Progress
from paceline.engine.task import Batch, Batches
from paceline.errors import PacelineError
from paceline.run.folder import RunFolder
from paceline.run.resume import Request, RunLock, open_run
from paceline.run.saved import SavedModel
from paceline.run.session import Outcome, Scores, Session
from paceline.run.trainer import train_alone
from paceline.run.training import TrainContext, Training
from paceline.workflows.finished import Run
from paceline.workflows.report import write_page


@python_messages()
def fit(
    model: nn.Module,
    batches: Any,
    *,
    out: str | os.PathLike[str],
    valid: Any = None,
    epochs: float | None = None,
    steps: int | None = None,
    jobs: Sequence[Job] = (),
    overrides: Mapping[str, Any] | None = None,
    extend: bool = False,
    on_record: OnRecord | None = None,
    progress: bool = True,
) -> Run:
    """Train a module that has a `step` method, or resume the run in `out`. It ends holding the best weights.

    `batches` and `valid` each have a length and `batch(epoch, index)`, or are a list of batches or a
    map-style `Dataset`. `overrides` sets the engine's keys, as in `{"train.optimizer.lr": 3e-4}`.
    `on_record` and `progress` are as for `train`.
    """
    started, folder = time.perf_counter(), RunFolder(storage.resolve(os.fspath(out)))
    if not isinstance(model, nn.Module) or not callable(getattr(model, "step", None)):
        raise PacelineError("fit needs an nn.Module with a method step(batch, carry). Add one.")
    user_config = UserConfig(places={(): "fit"})
    length = {
        f"train.{name}": value for name, value in (("epochs", epochs), ("steps", steps)) if value is not None
    }
    loading.apply_overrides(user_config, {**(overrides or {}), **length})
    check_user_config(EngineSettings, user_config)
    settings = validate(EngineSettings, user_config.values, user_config)
    if settings.machine.processes > 1:
        raise PacelineError("fit cannot start more processes itself. Start your script with torchrun.")
    train = _as_batches(batches, settings, training=True)
    held_out = None if valid is None else _as_batches(valid, settings, training=False)
    shapes = repr([(name, list(tensor.shape)) for name, tensor in weights.named_tensors(model).items()])
    with torch_globals.random_state():  # A dataset's batches reseed the global generators.
        contents = {"model": hashlib.sha256(shapes.encode()).hexdigest(), "batches": _fingerprint(train)}
        contents |= {"valid": _fingerprint(held_out)} if held_out is not None else {}

    def build_training(context: TrainContext) -> Training:
        score = functools.partial(mean_totals, model, held_out, context.ranks) if held_out else None
        return _ModuleTraining(Work(model, train, score, jobs=jobs, has_custom_step=True))

    with (
        log_to_mlflow(user_config, folder) as trackers,
        join_process_group() as ranks,
        RunLock(Request(folder, user_config, EngineSettings, lambda _: contents, extend, started)) as lock,
    ):
        watcher = Watchers([*trackers, *make_callbacks(on_record, progress)])
        ranks.from_first(lock.take)
        session = Session(lock, open_run(lock, lambda: settings, ranks), ranks, watcher, write_page)
        return Run.at(folder.location, train_alone(session, build_training))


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


class _DatasetBatches:
    """Batches that are collated from a map-style `Dataset`.

    Random transforms use the global generators, so each batch seeds them, in the training loop's thread.
    """

    runs_in_order = True

    def __init__(self, dataset: Any, size: int, seed: int, shuffle: bool) -> None:
        self._dataset, self._size, self._seed = dataset, size, seed
        rows = len(dataset)
        self._order = functools.lru_cache(1)(
            lambda epoch: (
                seeds.generator(seed, "order", epoch).permutation(rows) if shuffle else np.arange(rows)
            )
        )

    def __len__(self) -> int:
        return -(-len(self._dataset) // self._size)

    def batch(self, epoch: int, index: int) -> Batch:
        seed = seeds.derive(self._seed, "items", epoch, index)
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed % 2**32)
        random.seed(seed)
        rows = self._order(epoch)[index * self._size : (index + 1) * self._size]
        return default_collate([self._dataset[row] for row in rows.tolist()])


def _as_batches(source: Any, settings: EngineSettings, training: bool) -> Batches:
    """Adapt a batch source, a list of batches or a map-style `Dataset` to the `Batches` protocol."""
    batches: Batches
    is_sized = hasattr(source, "__len__")
    if is_sized and callable(getattr(source, "batch", None)) and not isinstance(source, Dataset):
        batches = source
    elif isinstance(source, list | tuple):
        batches = _ListBatches(source)
    elif is_sized and hasattr(source, "__getitem__") and not isinstance(source, IterableDataset | Mapping):
        batches = _DatasetBatches(source, settings.train.batch_size, settings.train.seed, shuffle=training)
    else:
        raise PacelineError(
            f"fit cannot train from a {type(source).__name__}: an iterator cannot be asked for batch i of "
            "epoch e, so a stopped run could not resume. Give array_batches(...), a list of batches, or a "
            "map-style Dataset (for a DataLoader, its .dataset)."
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
