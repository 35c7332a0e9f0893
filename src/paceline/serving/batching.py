"""Batch the requests that arrive while the model is busy."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from paceline.serving.bodies import RequestError

MAX_WAITING = 1024


class Batcher:
    """Run jobs in batches on one worker thread. There is no timer, so a lone request starts at once."""

    def __init__(self, process_batch: Callable[[list[Any]], Sequence[Any]], batch_rows: int) -> None:
        """Set up batches that take jobs until they have `batch_rows` rows.

        `process_batch` returns a result or an exception for each job.
        """
        self._process_batch, self._batch_rows = process_batch, batch_rows
        self._waiting: deque[tuple[Any, int, asyncio.Future[Any]]] = deque()
        self._pending_jobs = 0
        self._slow_job_lock = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, "paceline-model")
        self._drain_task: asyncio.Task[None] | None = None

    async def submit(self, job: Any, rows: int, is_slow: bool = False) -> Any:
        """Queue a job and return its result.

        Slow jobs join the queue one at a time, so a quick job never waits for more than one of them.
        """
        if self._pending_jobs > MAX_WAITING:
            raise RequestError(None, "Too many requests are waiting. Try again shortly.", 503)
        self._pending_jobs += 1
        try:
            async with self._slow_job_lock if is_slow else contextlib.nullcontext():
                self._waiting.append((job, rows, future := asyncio.get_running_loop().create_future()))
                if self._drain_task is None or self._drain_task.done():
                    self._drain_task = asyncio.create_task(self._drain())
                if isinstance(result := await future, Exception):
                    raise result
                return result
        finally:
            self._pending_jobs -= 1

    async def _drain(self) -> None:
        """Process batches on the worker thread until the queue is empty."""
        while self._waiting:
            jobs, futures, rows_taken = [], [], 0
            while self._waiting and rows_taken < self._batch_rows:
                job, rows, future = self._waiting.popleft()
                if not future.cancelled():  # A job is cancelled when its client disconnects.
                    jobs.append(job)
                    futures.append(future)
                    rows_taken += max(1, rows)
            try:
                results = await asyncio.get_running_loop().run_in_executor(
                    self._thread, self._process_batch, jobs
                )
            except Exception as error:
                results = [error] * len(jobs)
            for future, result in zip(futures, results, strict=True):
                if not future.done():
                    future.set_result(result)
