"""Batches from a torch `DataLoader` or `Dataset`, as a function of the seed and the step."""

import copy
import itertools
import random
import signal
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate

from paceline import notices, seeds
from paceline.engine.task import Batch
from paceline.errors import PacelineError

WORKER_GRACE_SECONDS = 30
"""A cluster sends SIGTERM to the workers too. They outlast it this long, so that a checkpoint is saved."""

Key = tuple[int, Any]
"""A batch's seed, and the sampler's indices for it."""


class LoaderBatches:
    """A `DataLoader`'s batches. They are the same with any number of workers, and from any first step.

    The loader itself is never iterated. A copy of its sampler gives the indices, and its workers start once
    batches are asked for in order, and then last for all epochs.
    """

    runs_in_order = True  # random transforms use the global generators, so no other thread may

    def __init__(self, loader: DataLoader, seed: int, repeats_epoch: bool) -> None:
        if isinstance(loader.dataset, IterableDataset):
            raise PacelineError(
                "fit cannot train from an IterableDataset: it cannot be asked for batch i of epoch e, so a "
                "stopped run could not resume. Give the DataLoader a dataset with __getitem__ and __len__."
            )
        self._sampler: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        if any(getattr(sampler, "num_replicas", 1) > 1 for sampler in _nested(self._sampler)):
            raise PacelineError(
                "fit splits each batch among the processes itself, so a DistributedSampler would leave rows "
                "out. Use shuffle=True, with the batch size of all the processes together."
            )
        if not hasattr(self._sampler, "__len__"):
            raise PacelineError("fit needs the number of batches in an epoch. Give the sampler a __len__.")
        self._loader, self._seed, self._repeats_epoch = loader, seed, repeats_epoch
        self._reader = _BatchReader(loader.dataset, loader.collate_fn, loader.batch_sampler is not None)
        self._length, self._is_length_exact = len(loader), True
        self._epoch, self._order, self._epochs = -1, list[Any](), self._sample_epochs()
        self._next_step: int | None = None
        self._stream: Generator[Batch] | None = None

    def __len__(self) -> int:
        return self._length

    def batch(self, epoch: int, index: int) -> Batch:
        step = epoch * self._length + index
        if step != self._next_step:
            self.close()
        elif self._loader.num_workers and not self._stream:
            self._stream = self._read_in_workers(step)
        self._next_step = (step + 1) % self._length if self._repeats_epoch else step + 1
        batch = next(self._stream) if self._stream else self._reader[self._key(step)]
        _seed_globally(seeds.derive(self._seed, "after items", step))  # the model may use them too
        return batch

    def close(self) -> None:
        """End the workers, if there are any."""
        if self._stream:
            self._stream.close()
        self._stream = None

    def _key(self, step: int) -> Key:
        epoch, index = divmod(step % self._length if self._repeats_epoch else step, self._length)
        if epoch < self._epoch:
            self._epoch, self._epochs = -1, self._sample_epochs()
        while self._epoch < epoch:
            self._epoch, self._order = self._epoch + 1, next(self._epochs)
        return seeds.derive(self._seed, "items", epoch, index), self._order[index % len(self._order)]

    def _sample_epochs(self) -> Iterator[list[Any]]:
        """Yield each epoch's indices. A sampler may keep state, so resuming replays it from the start."""
        sampler = copy.deepcopy(self._sampler, {id(self._loader.dataset): self._loader.dataset})
        for epoch in itertools.count():
            _seed_globally(seeds.derive(self._seed, "sampler", epoch))
            for part in _nested(sampler):
                getattr(part, "set_epoch", lambda _: None)(epoch)
            if not (indices := list(itertools.islice(sampler, self._length + 1))):
                raise PacelineError(f"fit: the sampler gives no batch in epoch {epoch}. It must start anew.")
            if len(indices) != self._length and self._is_length_exact:
                self._is_length_exact = False
                notices.warn(
                    f"The sampler's length is {self._length:,}, but epoch {epoch} has another number of "
                    "batches. Each epoch is cut to that length, or filled with its own first batches."
                )
            yield indices

    def _read_in_workers(self, first_step: int) -> Generator[Batch]:
        loader = self._loader
        yield from DataLoader(
            self._reader,
            batch_size=None,
            sampler=map(self._key, itertools.count(first_step)),
            collate_fn=_unchanged,
            num_workers=loader.num_workers,
            worker_init_fn=_WorkerStart(loader.worker_init_fn),
            prefetch_factor=loader.prefetch_factor,
            timeout=loader.timeout,
            multiprocessing_context=loader.multiprocessing_context,
            generator=torch.Generator(),
        )


def make_loader(dataset: Any, batch_size: int, seed: int | None) -> DataLoader:
    """Return a loader for a bare dataset, which is shuffled if there is a seed."""
    return DataLoader(dataset, batch_size, sampler=None if seed is None else _Shuffler(len(dataset), seed))


@dataclass
class _Shuffler:
    """A sampler whose order depends only on the seed and the epoch."""

    rows: int
    seed: int
    epoch: int = 0

    def __len__(self) -> int:
        return self.rows

    def __iter__(self) -> Iterator[int]:
        return iter(seeds.generator(self.seed, "order", self.epoch).permutation(self.rows).tolist())

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch


@dataclass(eq=False)
class _BatchReader(Dataset):
    """Reads and collates one batch as a `DataLoader` does, after seeding the generators for it."""

    dataset: Any
    collate: Any
    is_batched: bool

    def __getitem__(self, key: Key) -> Batch:
        seed, indices = key
        _seed_globally(seed)
        if not self.is_batched:
            return self.collate(self.dataset[indices])
        read_all = getattr(self.dataset, "__getitems__", None)
        items = read_all(indices) if read_all else [self.dataset[index] for index in indices]
        try:
            return self.collate(items)
        except (RuntimeError, TypeError) as error:
            if self.collate is not default_collate:
                raise
            raise PacelineError(
                f"fit cannot stack the dataset's rows into a batch ({str(error).rstrip('.')}). Give a "
                "DataLoader with a collate_fn, such as one that pads with torch.nn.utils.rnn.pad_sequence."
            ) from None


@dataclass
class _WorkerStart:
    """Leaves stop signals to the training process, and then calls the user's `worker_init_fn`."""

    then: Any

    def __call__(self, worker: int) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: signal.alarm(WORKER_GRACE_SECONDS))
        if self.then:
            self.then(worker)


def _nested(sampler: Any) -> Iterator[Any]:
    """Yield a sampler and those that it wraps."""
    while sampler is not None:
        yield sampler
        sampler = getattr(sampler, "sampler", None)


def _seed_globally(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


def _unchanged(batch: Batch) -> Batch:
    return batch
