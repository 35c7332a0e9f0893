"""Batches in their fixed order, made ahead on threads when that helps."""

import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from paceline.engine.pytree import as_tensors
from paceline.engine.task import Batch, Batches

TRIAL_BATCHES = 8
# Handing a batch between threads costs about this much, and the thread competes with the model for a core.
WORTH_A_THREAD_SECONDS = 0.002


def feed(batches: Batches, start: int, stop: int, threads: int | None, spare_cores: int) -> Iterator[Batch]:
    """The batches of steps `start` to `stop`. With `threads` None, the first few decide how many to use."""
    per_epoch = len(batches)

    def make(step: int) -> Batch:
        return as_tensors(batches.batch(*divmod(step, per_epoch)))

    if getattr(batches, "runs_in_order", False):
        threads = 0
    if threads is None:
        waiting = []
        for step in range(start, min(stop, start + TRIAL_BATCHES)):
            wall, processor = time.perf_counter(), time.thread_time()
            batch = make(step)
            elapsed = time.perf_counter() - wall
            # Without a spare core, a thread can hide only the time spent waiting, as for a disk.
            waiting.append(elapsed if spare_cores else elapsed - (time.thread_time() - processor))
            yield batch
        start += len(waiting)
        slow = bool(waiting) and sorted(waiting)[len(waiting) // 2] > WORTH_A_THREAD_SECONDS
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
