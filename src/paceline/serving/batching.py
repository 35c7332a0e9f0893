"""Requests that arrive while the model is busy go through it together."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from paceline.serving.bodies import Refusal

MAX_WAITING = 1024
MAX_WAITING_BYTES = 256 << 20


class Batcher:
    """A lone request starts at once: there is no timer. `work` gives each job an answer or an exception."""

    def __init__(self, work: Callable[[list[Any]], Sequence[Any]], rows: int) -> None:
        """A batch takes jobs until it has `rows`."""
        self._work, self._rows = work, rows
        self._waiting: deque[tuple[Any, int, int, asyncio.Future[Any]]] = deque()
        self._waiting_bytes = 0
        self._thread = ThreadPoolExecutor(1, "paceline-model")
        self._draining: asyncio.Task[None] | None = None

    async def submit(self, job: Any, rows: int, size: int) -> Any:
        if len(self._waiting) >= MAX_WAITING or self._waiting_bytes > MAX_WAITING_BYTES:
            raise Refusal(None, "Too many requests are waiting. Try again shortly.", 503)
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((job, rows, size, future))
        self._waiting_bytes += size
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        if isinstance(answer := await future, Exception):
            raise answer
        return answer

    async def _drain(self) -> None:
        while self._waiting:
            jobs, futures, taken = [], [], 0
            while self._waiting and taken < self._rows:
                job, rows, size, future = self._waiting.popleft()
                jobs.append(job)
                futures.append(future)
                taken, self._waiting_bytes = taken + max(1, rows), self._waiting_bytes - size
            try:
                answers = await asyncio.get_running_loop().run_in_executor(self._thread, self._work, jobs)
            except Exception as error:
                answers = [error] * len(jobs)
            for future, answer in zip(futures, answers, strict=True):
                if not future.done():
                    future.set_result(answer)
