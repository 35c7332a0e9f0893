"""Communication between the processes of a run. With one process, every method here is trivial."""

import contextlib
import datetime
import itertools
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from paceline.errors import PacelineError, RankLost

T = TypeVar("T")

# A dead process closes its sockets and is noticed at once. This covers a silent machine, and must
# outlast whatever the first rank does alone.
TIMEOUT = datetime.timedelta(seconds=float(os.environ.get("PACELINE_RANK_TIMEOUT", 1800)))

# Gloo raises a plain RuntimeError for a broken connection, as torch does for a fault of this rank's own.
_BROKEN_CONNECTION = re.compile(
    r"by peer|broken pipe|(read|write) error|socket|connect|timed out waiting|timeout|ncclRemoteError",
    re.IGNORECASE,
)


class Ranks:
    """This process's rank, the world size, and the collective operations between the ranks."""

    def __init__(self, index: int = 0, count: int = 1) -> None:
        self.index, self.count = index, count
        self._gpu_group: Any = None

    @property
    def is_first(self) -> bool:
        return self.index == 0

    def gather(self, value: T) -> list[T]:
        """Return every rank's value, in rank order."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count
        with self._detect_lost_rank():
            dist.all_gather_object(values, value)
        return values

    def from_first(self, work: Callable[[], T]) -> T:
        """Call `work` on rank 0 only, and broadcast its result or its `PacelineError` to all ranks."""
        if self.count == 1:
            return work()
        outcome: list[Any] = [None]
        if self.is_first:
            try:
                outcome = [work()]
            except PacelineError as error:
                outcome = [error]
        with self._detect_lost_rank():
            dist.broadcast_object_list(outcome, src=0)
        if isinstance(outcome[0], PacelineError):
            raise outcome[0]
        return outcome[0]

    def highest(self, values: list[int]) -> list[int]:
        """Return the elementwise maximum over the ranks, so that all act on a signal that one received."""
        if self.count == 1:
            return values
        tensor = torch.tensor(values)
        with self._detect_lost_rank():
            dist.all_reduce(tensor, op=dist.ReduceOp.MAX)
        return tensor.tolist()

    def all_reduce_sum(self, tensor: Tensor) -> None:
        """Sum a tensor over the ranks, in place."""
        with self._detect_lost_rank():
            dist.all_reduce(tensor, group=self._group_for(tensor))

    def broadcast_from_first(self, tensors: list[Tensor]) -> None:
        """Overwrite tensors with the first rank's."""
        for tensor in tensors if self.count > 1 else []:
            shared = tensor.detach().contiguous()
            with self._detect_lost_rank():
                dist.broadcast(shared, src=0, group=self._group_for(shared))
            tensor.detach().copy_(shared)

    def _group_for(self, tensor: Tensor) -> Any:
        """Return the NCCL process group for a CUDA tensor, or else None for the default group."""
        if tensor.is_cuda and self._gpu_group is None:
            self._gpu_group = dist.new_group(backend="nccl", timeout=TIMEOUT)
        return self._gpu_group if tensor.is_cuda else None

    @contextlib.contextmanager
    def _detect_lost_rank(self) -> Iterator[None]:
        """Turn a broken connection into `RankLost`."""
        try:
            yield
        except RuntimeError as error:
            if not _BROKEN_CONNECTION.search(str(error)):
                raise
            raise RankLost(
                f"Process {self.index} of {self.count} lost contact with another, which has died or "
                "fallen silent. Repeat the command to resume from the last checkpoint."
            ) from error


@contextlib.contextmanager
def join_process_group() -> Iterator[Ranks]:
    """Join the processes that torchrun or `--processes` started, if there are any."""
    if dist.is_available() and dist.is_initialized():
        yield Ranks(dist.get_rank(), dist.get_world_size())
        return
    count = int(os.environ.get("WORLD_SIZE", 1))
    if count == 1:
        yield Ranks()
        return
    store: Any
    try:
        if file := os.environ.get("PACELINE_MEETING_FILE"):  # `--processes` needs no port to meet at
            store, index = dist.FileStore(file, count), int(os.environ["RANK"])
            store.set_timeout(TIMEOUT)
        else:
            store, index, count = next(dist.rendezvous("env://", timeout=TIMEOUT))
            store = dist.PrefixStore(_agree_on_prefix(store, index, count), store)
        # Gloo carries the small decisions even on GPUs, so that reading them never waits for a kernel.
        dist.init_process_group("gloo", store=store, rank=index, world_size=count, timeout=TIMEOUT)
    except RuntimeError as error:
        raise RankLost(
            f"The {count} processes could not meet: {str(error).rstrip('.')}. Check that every machine is "
            "running and can reach the others."
        ) from error
    try:
        yield Ranks(index, count)
    finally:
        dist.destroy_process_group()


def _agree_on_prefix(store: Any, index: int, count: int) -> str:
    """Return a key prefix that all processes of this attempt share, and that no earlier attempt had.

    torchrun's store outlives a restart, and still holds the dead workers' addresses. Its restart count would
    not do as the prefix: each machine counts only the failures that it saw.
    """
    token = uuid.uuid4().hex
    if index:
        store.set(f"asking/{index}", token)
        prefix = store.get(f"answer/{token}").decode()
        store.set(f"heard/{prefix}/{index}", "yes")
        return prefix
    deadline = time.monotonic() + TIMEOUT.total_seconds()
    while waiting := [other for other in range(1, count) if not store.check([f"heard/{token}/{other}"])]:
        if time.monotonic() > deadline:
            raise RankLost(f"process {waiting[0]} never joined")
        for other in waiting:  # the question may still be a dead process's, so it is read again each time
            store.set(f"answer/{store.get(f'asking/{other}').decode()}", token)
        time.sleep(0.02)
    return token


def split_evenly(rows: int, parts: int) -> list[tuple[int, int]]:
    """Return consecutive (start, stop) ranges whose sizes differ by at most one. Later ones may be empty."""
    size, extra = divmod(rows, parts)
    edges = [i * size + min(i, extra) for i in range(parts + 1)]
    return list(itertools.pairwise(edges))
