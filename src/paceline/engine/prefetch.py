"""Producing batches in their fixed order, prefetched on threads when that helps."""

import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from paceline.engine.pytree import as_tensors
from paceline.engine.task import Batch, Batches

TRIAL_BATCHES = 8
# Handing a batch between threads costs about this much, and the thread competes with the model for a core.
WORTH_A_THREAD_SECONDS = 0.002


def prefetch_batches(
    batches: Batches, start: int, stop: int, threads: int | None, spare_cores: int
) -> Iterator[Batch]:
    """Yield the batches of steps `start` to `stop`. If `threads` is None, time a few batches to choose it."""
    per_epoch = len(batches)

    def make(step: int) -> Batch:
        return as_tensors(batches.batch(*divmod(step, per_epoch)))

    if getattr(batches, "runs_in_order", False):
        threads = 0
    if threads is None:
        wait_times = []
        for step in range(start, min(stop, start + TRIAL_BATCHES)):
            wall, cpu_time = time.perf_counter(), time.thread_time()
            batch = make(step)
            elapsed = time.perf_counter() - wall
            # Without a spare core, a thread can hide only the time spent waiting, as for a disk.
            wait_times.append(elapsed if spare_cores else elapsed - (time.thread_time() - cpu_time))
            yield batch
        start += len(wait_times)
        slow = bool(wait_times) and sorted(wait_times)[len(wait_times) // 2] > WORTH_A_THREAD_SECONDS
        threads = min(4, max(2, spare_cores)) if slow else 0
    if not threads:
        yield from map(make, range(start, stop))
        return

    pool = ThreadPoolExecutor(threads, thread_name_prefix="paceline-prefetch")
    ahead: deque[Future[Batch]] = deque()
    try:
        for step in range(start, stop):
            ahead.append(pool.submit(make, step))
            if len(ahead) > 2 * threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
