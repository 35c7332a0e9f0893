"""Training a user's own module."""

import contextlib
import functools
import hashlib
import os
import random
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset, IterableDataset, default_collate

from paceline import seeds, storage
from paceline.config import loading
from paceline.config.stated import Stated
from paceline.config.training import EngineSettings
from paceline.config.validation import check_stated, validate
from paceline.engine import nests, weights
from paceline.engine.checkpoints import Checkpoints
from paceline.engine.devices import place
from paceline.engine.evaluation import mean_totals
from paceline.engine.jobs import Job
from paceline.engine.loop import Work
from paceline.engine.ranks import joined
from paceline.engine.task import Batch, Batches
from paceline.errors import PacelineError
from paceline.run import identity
from paceline.run.folder import Run, RunFolder
from paceline.run.identity import Identity
from paceline.run.locking import owning
from paceline.run.saved import SavedModel
from paceline.run.session import Running
from paceline.workflows.report import write_analysis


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
) -> Run:
    """Train a module that has a `step` method, or resume the run in `out`. It ends holding the best weights.

    `batches` and `valid` each have a length and `batch(epoch, index)`, or are a list of batches or a
    map-style `Dataset`. `overrides` sets the engine's keys, as in `{"train.optimizer.lr": 3e-4}`.
    """
    started, folder = time.perf_counter(), RunFolder(storage.resolve(os.fspath(out)))
    if not isinstance(model, nn.Module) or not callable(getattr(model, "step", None)):
        raise PacelineError("fit needs an nn.Module with a method step(batch, carry). Add one.")
    stated = Stated(places={(): "fit"})
    length = {
        f"train.{name}": value for name, value in (("epochs", epochs), ("steps", steps)) if value is not None
    }
    loading.apply_overrides(stated, {**(overrides or {}), **length})
    check_stated(EngineSettings, stated)
    settings = validate(EngineSettings, stated.values, stated)
    if settings.machine.processes > 1:
        raise PacelineError("fit cannot start more processes itself. Start your script with torchrun.")
    train = _as_batches(batches, settings, training=True)
    held_out = None if valid is None else _as_batches(valid, settings, training=False)
    shapes = repr([(name, list(tensor.shape)) for name, tensor in weights.named_tensors(model).items()])
    contents = {"model": hashlib.sha256(shapes.encode()).hexdigest(), "batches": _fingerprint(train)}
    contents |= {"valid": _fingerprint(held_out)} if held_out is not None else {}

    with contextlib.ExitStack() as stack:
        ranks = stack.enter_context(joined())
        confirmations: list[Callable[[], None]] = []
        ranks.from_first(lambda: confirmations.append(stack.enter_context(owning(folder.location))))
        settings, longer = ranks.from_first(
            lambda: _stored(folder, stated, contents, extend) or (settings, False)
        )
        placement, checkpoints = (
            place(settings.machine),
            Checkpoints(folder.location, settings.checkpoint.keep),
        )
        score = (
            None if held_out is None else functools.partial(mean_totals, model, held_out, placement, ranks)
        )
        work, saved = Work(model, train, score, jobs=jobs), SavedModel("module", {}, {})
        running = Running(
            folder, work, settings, placement, ranks, checkpoints, saved, lambda: confirmations[0](), None
        )
        own = Identity(settings.plain(), identity.stated_keys(stated.values), contents)
        running.begin(ranks.from_first(checkpoints.latest), own, longer)
        running.train(started)
        progress = running.loop.progress
        run = running.deliver({}, (progress.best or progress.valid) if score else None, None)
        if ranks.is_first:
            write_analysis(folder, run, progress, {}, placement.describe())
        return running.finish(run)


def _stored(
    folder: RunFolder, stated: Stated, contents: dict[str, str], extend: bool
) -> tuple[EngineSettings, bool] | None:
    if (old := folder.identity()) is None or not folder.holds_work():
        return None
    if "model" not in old.contents:
        raise identity.refusal(folder.location, {("model",): "was built from a config, and is now your own"})
    old = identity.as_read_now(old, EngineSettings, folder.location)
    settings = validate(EngineSettings, identity.continued(old, stated.values), stated)
    found = identity.differences(
        old, Identity(settings.plain(), identity.stated_keys(stated.values), contents)
    )
    if found and not (extend and set(found) <= set(identity.LENGTH_KEYS)):
        raise identity.refusal(folder.location, found)
    return settings, bool(found)


class _Listed:
    def __init__(self, batches: Sequence[Batch]) -> None:
        self._batches = batches

    def __len__(self) -> int:
        return len(self._batches)

    def batch(self, epoch: int, index: int) -> Batch:
        return self._batches[index]


class _FromDataset:
    """Random transforms use global generators, so each batch seeds them, in the loop's own thread."""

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
    batches: Batches
    if (
        hasattr(source, "__len__")
        and callable(getattr(source, "batch", None))
        and not isinstance(source, Dataset)
    ):
        batches = source
    elif isinstance(source, list | tuple):
        batches = _Listed(source)
    elif (
        hasattr(source, "__len__")
        and hasattr(source, "__getitem__")
        and not isinstance(source, IterableDataset | Mapping)
    ):
        batches = _FromDataset(source, settings.train.batch_size, settings.train.seed, shuffle=training)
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
    """Of the length, and of the first and last batch. Reading them all could take as long as an epoch."""
    hasher = hashlib.sha256(str(len(batches)).encode())
    for index in (0, len(batches) - 1):
        for leaf in nests.leaves(nests.as_tensors(batches.batch(0, index))):
            if isinstance(leaf, Tensor) and not leaf.is_sparse:
                hasher.update(leaf.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()
