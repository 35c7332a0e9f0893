"""Fitting members in a subprocess, while the network trains in this process.

LightGBM and torch each bundle an OpenMP runtime, and on macOS the two crash in one process.
"""

import contextlib
import pickle
import signal
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

from paceline import notices
from paceline.children import MEMBER_WORKER, start_child
from paceline.errors import RankLost, format_duration
from paceline.rows.columns.features import Tensors
from paceline.rows.models.base import ArrayMember, FitJob

PROGRESS_INTERVAL_SECONDS = 10.0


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

    def __init__(self, members: list[ArrayMember], cores: int) -> None:
        self._child = start_child(MEMBER_WORKER)
        self._send_lock, self._dispatcher = threading.Lock(), ThreadPoolExecutor(1, "paceline-members")
        self._futures: list[Future[FitResult | None]] = []
        self._unavailable: set[str] = set()
        self._send([type(member).__module__ for member in members])
        self.use(cores)

    def __exit__(self, *error: object) -> None:
        with self._child:
            self._child.process.kill()
            self._dispatcher.shutdown(cancel_futures=True)

    def use(self, cores: int) -> None:
        """Set the number of cores that the subprocess may use."""
        self._send(cores)

    def begin(
        self, jobs: Iterable[FitJob], on_done: Callable[[FitJob, FitResult], None] = lambda *_: None
    ) -> None:
        """Queue the jobs. `on_done` is called in another thread as each one finishes."""
        self._futures += [self._dispatcher.submit(self._run_job, job, on_done) for job in jobs]

    def results(self, seconds: float | None) -> list[FitResult] | None:
        """Return the results, or None after `seconds`. A member that cannot be imported has no result."""
        if wait(self._futures, seconds).not_done:
            return None
        return [result for future in self._futures if (result := future.result())]

    def _run_job(self, job: FitJob, on_done: Callable[[FitJob, FitResult], None]) -> FitResult | None:
        """Send one job to the subprocess, relay its progress, and return its result."""
        count = int(job.problem.folding.valid_mask[:, :-1].any(1).sum())
        folds = f", folds 1 to {count}" if count > 1 else ""
        title, last_report = f'{job.member} for "{job.head}"{folds}', time.monotonic()
        self._send(job)
        while (answer := self._receive())[0] == "status":
            if time.monotonic() - last_report > PROGRESS_INTERVAL_SECONDS:
                last_report = time.monotonic()
                notices.inform(f"{title}: {answer[1]}")
        kind, content = answer
        if kind == "failed":
            raise RuntimeError(f"Fitting {title} failed:\n{content}")
        if kind == "unavailable":
            if job.member not in self._unavailable:
                notices.warn(
                    f"Going on without {job.member}, which cannot be loaded: {content.rstrip('.')}. "
                    + _suggest_fix(content)
                )
            self._unavailable.add(job.member)
            return None
        result = FitResult(job.member, job.head, *content)
        on_done(job, result)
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
