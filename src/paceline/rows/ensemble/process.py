"""Fitting members in a subprocess, while the network trains in this process.

LightGBM and torch each bundle an OpenMP runtime, and on macOS the two crash in one process.
"""

import contextlib
import pickle
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from typing import Any

from paceline import notices
from paceline.children import MEMBER_WORKER, keep_idle, start_child, take_idle
from paceline.config.schema import Config
from paceline.errors import RankLost, format_duration
from paceline.process import usable_cores
from paceline.rows.columns.features import Tensors
from paceline.rows.models.base import ArrayMember, FitJob

PROGRESS_INTERVAL_SECONDS = 10.0


def cores_for_members(config: Config) -> int:
    """Return the number of cores that members use while the network trains. Afterwards they use all."""
    return max(1, min(config.machine.threads or usable_cores(), usable_cores() // 2))


@dataclass(frozen=True)
class FitResult:
    """The tensors of a member that has been fitted for one head, and the time that it took."""

    member: str
    head: str
    tensors: Tensors
    seconds: float
    starting: float = 0.0
    """The part of `seconds` that passed before the first progress report."""


class MemberProcess(contextlib.AbstractContextManager["MemberProcess"]):
    """A subprocess that fits members. It starts at once, so its imports finish before its jobs are ready."""

    def __init__(self, members: list[ArrayMember], config: Config) -> None:
        self._modules = tuple(type(member).__module__ for member in members)
        self._child = (idle := take_idle(self._modules)) or start_child(MEMBER_WORKER)
        self._send_lock, self._dispatcher = threading.Lock(), ThreadPoolExecutor(1, "paceline-members")
        self._futures: list[Future[FitResult | None]] = []
        self._unavailable: set[str] = set()
        self.status = ""
        """What is being fitted now, and how far it is."""
        if not idle:
            self._send(self._modules)
        self._max_cores = config.machine.threads or usable_cores()
        self._send((cores_for_members(config), self._max_cores))

    def __exit__(self, *error: object) -> None:
        if not any(error) and all(future.done() and not future.exception() for future in self._futures):
            self._dispatcher.shutdown()
            if keep_idle(self._modules, self._child):
                return
        with self._child:
            self._child.process.kill()
            self._dispatcher.shutdown(cancel_futures=True)

    def use_all_cores(self) -> None:
        self._send((self._max_cores, self._max_cores))

    def begin(self, jobs: list[FitJob], on_done: Callable[[int, FitResult], None] = lambda *_: None) -> None:
        """Queue the jobs that have no result yet. Another thread calls `on_done` with each one's index."""
        if pending := [(i, job) for i, job in enumerate(jobs) if job.tensors is None]:
            # In one message, the jobs share one copy of the rows, and this process keeps none.
            self._dispatcher.submit(self._send, jobs)
        for i, job in pending:
            self._futures.append(
                self._dispatcher.submit(
                    self._follow_job, job.member, job.head, job.detail, partial(on_done, i)
                )
            )

    def count_jobs(self) -> tuple[int, int]:
        """Return the number of finished jobs, and of all jobs."""
        return sum(future.done() for future in self._futures), len(self._futures)

    def results(self, seconds: float | None) -> list[FitResult] | None:
        """Return the results, or None after `seconds`. A member that cannot be imported has no result."""
        if wait(self._futures, seconds).not_done:
            return None
        return [result for future in self._futures if (result := future.result())]

    def _follow_job(
        self, member: str, head: str, detail: str, on_done: Callable[[FitResult], None]
    ) -> FitResult | None:
        """Relay the progress of the subprocess's next job, and return its result."""
        self.status = title = f'{member} for "{head}"{detail}'
        last_report = time.monotonic()
        while (answer := self._receive())[0] == "status":
            self.status = f"{title}: {answer[1]}"
            if time.monotonic() - last_report > PROGRESS_INTERVAL_SECONDS:
                last_report = time.monotonic()
                notices.inform(self.status)
        kind, content = answer
        if kind == "failed":
            raise RuntimeError(f"Fitting {title} failed:\n{content}")
        if kind == "unavailable":
            if content not in self._unavailable:
                notices.warn(
                    f"Going on without {member}, which cannot be loaded: {content.rstrip('.')}. "
                    + _suggest_fix(content)
                )
            self._unavailable.add(content)
            return None
        result = FitResult(member, head, *content)
        on_done(result)
        notices.inform(f"{title}: fitted in {format_duration(result.seconds)}")
        return result

    def _send(self, message: object) -> None:
        with self._send_lock, contextlib.suppress(OSError):  # a death is noticed when an answer is due
            pickle.dump(message, self._child.stdin, pickle.HIGHEST_PROTOCOL)
            self._child.stdin.flush()

    def _receive(self) -> tuple[str, Any]:
        try:
            return pickle.load(self._child.answers())
        except (EOFError, pickle.UnpicklingError):
            code, output = self._child.process.wait(), self._child.output()
        # The kernel's answer to a lack of memory is SIGKILL.
        cause = ", perhaps for lack of memory" if -code == getattr(signal, "SIGKILL", None) else ""
        raise RankLost(
            f"The process that fits trees and linear models ended with code {code}{cause}. "
            "Repeat the command to resume." + (f" It said:\n{output}" if output else "")
        )


def _suggest_fix(error: str) -> str:
    """Return installation advice for an import error, which is usually a missing OpenMP library."""
    if "libgomp" in error:
        return "Install OpenMP: `apt-get install libgomp1`, `dnf install libgomp` or `apk add libgomp`."
    return "Install OpenMP: `brew install libomp`." if "libomp" in error else "Reinstall Paceline."
