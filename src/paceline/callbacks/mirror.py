"""The logging of a run to MLflow from a background thread, so that training never waits for the server."""

import contextlib
import threading
import time
from collections.abc import Iterator
from importlib.util import find_spec

from paceline import notices, storage
from paceline.callbacks.mlflow_run import MlflowRun, get_tracking_uri, use_short_timeouts
from paceline.config.user_config import UserConfig
from paceline.engine.jobs import Watcher
from paceline.engine.records import Record
from paceline.engine.state import Progress
from paceline.errors import PacelineError, import_extra, shorten
from paceline.run.folder import RunFolder
from paceline.run.processes import is_first

SEND_SECONDS = 1.0
RETRY_SECONDS = 30.0
LAST_WAIT_SECONDS = 15.0
"""At the end of a run, a server that has been silent for this long is given up on."""


class MlflowCallback(Watcher):
    """A callback that copies a run to MLflow. After any failure, it syncs again from the run's folder."""

    def __init__(self, server: str, folder: RunFolder, sends_report: bool) -> None:
        self._server, self._run = server, MlflowRun(server, folder, sends_report)
        self._queued: list[Record] = []
        self._ending, self._status = threading.Event(), ""
        self._thread = threading.Thread(target=self._sync_until_end, name="paceline-mlflow", daemon=True)
        self._has_warned = False

    def started(self, progress: Progress, steps_per_epoch: int, unit: str) -> None:
        self._thread.start()

    def recorded(self, record: Record) -> None:
        self._queued.append(record)

    def end(self, status: str) -> None:
        """Send what is left and end the MLflow run with `status`, giving up if the server stops answering."""
        if not self._thread.ident and status != "FINISHED":
            return None  # The run was refused, and the folder may be another run's.
        self._status, since = status, time.monotonic()
        self._ending.set()
        if not self._thread.ident:
            self._thread.start()
        while self._thread.is_alive():
            if time.monotonic() - max(since, self._run.answered) > LAST_WAIT_SECONDS:
                return self._warn_once("it does not answer")
            self._thread.join(0.1)
        return None

    def _sync_until_end(self) -> None:
        """Send the queued records at intervals until the run ends, reconnecting after a failure."""
        is_open = False
        while True:
            is_last, pause, count = self._ending.is_set(), SEND_SECONDS, len(self._queued)
            try:
                if not is_open:
                    self._run.open()
                    is_open = True
                self._run.send(self._queued[:count])
                del self._queued[:count]
                if is_last:
                    self._run.close(self._status)
            except Exception as error:
                is_open, pause = False, RETRY_SECONDS
                self._warn_once(_describe_root_cause(error))
            if is_last:
                return
            self._ending.wait(pause)

    def _warn_once(self, cause: str) -> None:
        """Warn, only once, that the server cannot be reached."""
        if not self._has_warned:
            self._has_warned = True
            notices.warn(
                storage.redact(
                    f"log.mlflow: cannot send to {self._server}: {cause}. The run is not harmed. To send "
                    "what is missing, repeat the command once the server works."
                )
            )


@contextlib.contextmanager
def log_to_mlflow(user_config: UserConfig, folder: RunFolder) -> Iterator[list[Watcher]]:
    """Log the enclosed run to MLflow, even one that finished earlier, and yield the callbacks for that.

    The list is empty if `log.mlflow` is not set, or if this process is not rank 0.
    """
    if not (setting := user_config.get("log", "mlflow")) or not is_first():
        yield []
        return
    if not (server := get_tracking_uri(setting)):
        raise PacelineError(
            f"{user_config.place(('log', 'mlflow'))}: MLFLOW_TRACKING_URI is not set. Set it, or give the "
            "server's URL as log.mlflow."
        )
    if not find_spec("mlflow"):
        import_extra("mlflow", "mlflow", "log.mlflow")
    mirror, status = MlflowCallback(server, folder, bool(user_config.get("log", "mlflow_report"))), "FAILED"
    with use_short_timeouts():
        try:
            yield [mirror]
            status = "FINISHED"
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            mirror.end(status)


def _describe_root_cause(error: BaseException) -> str:
    """Return the message of the innermost chained exception, which is the most concise."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    message = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return shorten(storage.redact(message), 200).rstrip(".")
