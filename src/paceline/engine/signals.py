"""Turning SIGINT and SIGTERM into a request to save and stop."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType

DUPLICATE_SIGINT_SECONDS = 1.0
"""A second SIGINT within this time is taken to be the first one, forwarded by a launcher."""


class Interrupted(KeyboardInterrupt, SystemExit):
    """Training saved a checkpoint and stopped. Uncaught, it ends a script with the signal's exit code."""

    def __init__(self, signal_number: int, step: int) -> None:
        name = signal.Signals(signal_number).name
        super().__init__(f"Stopped by {name} and saved at step {step:,}. Repeat the command to resume.")
        self.code = self.exit_code = 128 + signal_number


@dataclass
class StopRequest:
    """The stop signal that was received, or 0 if there was none, and when it arrived."""

    signal_number: int = 0
    since: float = 0.0


@contextlib.contextmanager
def stop_requests() -> Iterator[StopRequest]:
    """Record SIGINT and SIGTERM in the yielded request instead of exiting. A second SIGINT stops at once."""
    request = StopRequest()

    def handle(number: int, frame: FrameType | None) -> None:
        if not request.signal_number:
            request.signal_number, request.since = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - request.since > DUPLICATE_SIGINT_SECONDS:
            raise KeyboardInterrupt("Stopped at once. Repeat the command to resume from the last checkpoint.")

    # Only the main thread may handle signals.
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
