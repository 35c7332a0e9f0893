"""Fitting members in a process of their own, while the network trains in this one.

LightGBM and torch each bring an OpenMP, and on macOS the two crash in one process.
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
from paceline.children import Child
from paceline.errors import RankLost, duration
from paceline.rows.columns.features import Tensors
from paceline.rows.models.base import Order

TELL_EVERY_SECONDS = 10.0


@dataclass(frozen=True)
class Finished:
    member: str
    head: str
    tensors: Tensors
    seconds: float
    starting: float = 0.0
    """Those of the seconds before it first told of progress."""


class Crew(contextlib.AbstractContextManager["Crew"]):
    """The process starts at once, so that its imports are over by the time that its orders are ready."""

    def __init__(self, members: list[str], cores: int) -> None:
        self._child = Child("paceline.rows.ensemble.worker", *members)
        self._sending, self._foreman = threading.Lock(), ThreadPoolExecutor(1, "paceline-members")
        self._work: list[Future[Finished | None]] = []
        self._unavailable: set[str] = set()
        self.use(cores)

    def __exit__(self, *error: object) -> None:
        with self._child:
            self._child.process.kill()
            self._foreman.shutdown(cancel_futures=True)

    def use(self, cores: int) -> None:
        self._send(cores)

    def begin(
        self, orders: Iterable[Order], done: Callable[[Order, Finished], None] = lambda *_: None
    ) -> None:
        """`done` is called in another thread, as each is finished."""
        self._work += [self._foreman.submit(self._carry_out, order, done) for order in orders]

    def results(self, seconds: float | None) -> list[Finished] | None:
        """None if they are not ready within that time. A member that cannot be loaded has none."""
        if wait(self._work, seconds).not_done:
            return None
        return [finished for work in self._work if (finished := work.result())]

    def _carry_out(self, order: Order, done: Callable[[Order, Finished], None]) -> Finished | None:
        count = int(order.problem.folding.judges[:, :-1].any(1).sum())
        folds = f", folds 1 to {count}" if count > 1 else ""
        title, told = f'{order.member} for "{order.head}"{folds}', time.monotonic()
        self._send(order)
        while (answer := self._receive())[0] == "status":
            if time.monotonic() - told > TELL_EVERY_SECONDS:
                told = time.monotonic()
                notices.inform(f"{title}: {answer[1]}")
        kind, content = answer
        if kind == "failed":
            raise RuntimeError(f"Fitting {title} failed:\n{content}")
        if kind == "unavailable":
            if order.member not in self._unavailable:
                notices.warn(
                    f"Going on without {order.member}, which cannot be loaded: {content.rstrip('.')}. "
                    + _remedy(content)
                )
            self._unavailable.add(order.member)
            return None
        finished = Finished(order.member, order.head, *content)
        done(order, finished)
        notices.inform(f"{title}: fitted in {duration(finished.seconds)}")
        return finished

    def _send(self, message: object) -> None:
        with self._sending, contextlib.suppress(OSError):  # a death is noticed when an answer is due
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


def _remedy(error: str) -> str:
    if "libgomp" in error:
        return "Install OpenMP: `apt-get install libgomp1`, `dnf install libgomp` or `apk add libgomp`."
    return "Install OpenMP: `brew install libomp`." if "libomp" in error else "Reinstall Paceline."
