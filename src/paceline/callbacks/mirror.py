"""Keeping a tracker's copy of a run up to date from a thread, so that training never waits for it."""

import contextlib
import threading
import time
from collections.abc import Iterator
from importlib.util import find_spec

from paceline import notices, storage
from paceline.callbacks.mlflow_run import MlflowRun, server_of, short_patience
from paceline.config.user_config import Stated
from paceline.engine.jobs import Watcher
from paceline.engine.records import Record
from paceline.engine.state import Progress
from paceline.errors import PacelineError, import_extra, shorten
from paceline.run.folder import RunFolder
from paceline.run.processes import is_first

SEND_SECONDS = 1.0
RETRY_SECONDS = 30.0
LAST_WAIT_SECONDS = 15.0
"""At the end of a run, a server that has not answered for so long is given up."""


class Mirror(Watcher):
    """The run's folder is the truth. After any failure, the next attempt starts from it afresh."""

    def __init__(self, server: str, folder: RunFolder, sends_report: bool) -> None:
        self._server, self._run = server, MlflowRun(server, folder, sends_report)
        self._waiting: list[Record] = []
        self._ending, self._status = threading.Event(), ""
        self._thread = threading.Thread(target=self._keep_up, name="paceline-mlflow", daemon=True)
        self._has_warned = False

    def started(self, progress: Progress, steps_per_epoch: int, unit: str) -> None:
        self._thread.start()

    def recorded(self, record: Record) -> None:
        self._waiting.append(record)

    def end(self, status: str) -> None:
        if not self._thread.ident and status != "FINISHED":
            return None  # it was refused, and the folder may be another run's
        self._status, since = status, time.monotonic()
        self._ending.set()
        if not self._thread.ident:
            self._thread.start()
        while self._thread.is_alive():
            if time.monotonic() - max(since, self._run.answered) > LAST_WAIT_SECONDS:
                return self._warn("it does not answer")
            self._thread.join(0.1)
        return None

    def _keep_up(self) -> None:
        is_open = False
        while True:
            is_last, pause, count = self._ending.is_set(), SEND_SECONDS, len(self._waiting)
            try:
                if not is_open:
                    self._run.open()
                    is_open = True
                self._run.send(self._waiting[:count])
                del self._waiting[:count]
                if is_last:
                    self._run.close(self._status)
            except Exception as error:
                is_open, pause = False, RETRY_SECONDS
                self._warn(_cause(error))
            if is_last:
                return
            self._ending.wait(pause)

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            notices.warn(
                storage.redact(
                    f"log.mlflow: cannot send to {self._server}: {cause}. The run is not harmed. To send "
                    "what is missing, repeat the command once the server works."
                )
            )


@contextlib.contextmanager
def mirrored(stated: Stated, folder: RunFolder) -> Iterator[list[Watcher]]:
    """Around a run, even one that has finished before."""
    if not (asked := stated.get("log", "mlflow")) or not is_first():
        yield []
        return
    if not (server := server_of(asked)):
        raise PacelineError(
            f"{stated.place(('log', 'mlflow'))}: MLFLOW_TRACKING_URI is not set. Set it, or give the "
            "server's URL as log.mlflow."
        )
    if not find_spec("mlflow"):
        import_extra("mlflow", "mlflow", "log.mlflow")
    mirror, status = Mirror(server, folder, bool(stated.get("log", "mlflow_report"))), "FAILED"
    with short_patience():
        try:
            yield [mirror]
            status = "FINISHED"
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            mirror.end(status)


def _cause(error: BaseException) -> str:
    """The innermost error says it in the fewest words."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    said = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return shorten(storage.redact(said), 200).rstrip(".")
