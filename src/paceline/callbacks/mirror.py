"""The logging of a run to MLflow from a background thread, so that training never waits for the server."""

import contextlib
import hashlib
import json
import os
import re
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from typing import Any

from paceline import notices, storage
from paceline.config.loading import is_path_key
from paceline.config.user_config import UserConfig, flatten_settings, to_dotted_key
from paceline.engine.jobs import Watcher
from paceline.engine.records import Record, tracker_values
from paceline.engine.state import Progress
from paceline.errors import PacelineError, import_extra, shorten
from paceline.run.folder import CONFIG, REPORT, TRACKING, RunFolder
from paceline.run.identity import CHANGEABLE_SECTIONS
from paceline.run.processes import is_first
from paceline.run.record import RunRecord, flat_scores, read_record
from paceline.telemetry import disable_telemetry

TAG = "paceline.run"
_METRICS_AT_ONCE, _PARAMETERS_AT_ONCE, _LONGEST_VALUE, _LONGEST_NAME = 1000, 100, 500, 250
_MAY_CHANGE = ("epochs", "steps", "restarts", "accumulate")
_ENVIRONMENT = {
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # By default, MLflow retries a dead server for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}
"""MLflow reads these only from the environment, so those that the user has not set are set for the run."""
SEND_SECONDS = 1.0
RETRY_SECONDS = 30.0
LAST_WAIT_SECONDS = 15.0
"""At the end of a run, a server that has been silent for this long is given up on."""


class MlflowRun:
    """The MLflow run that corresponds to one run's folder."""

    def __init__(self, server: str, folder: RunFolder, sends_report: bool) -> None:
        self._server, self._folder = server, folder
        # The report is opt-in, since it shows rows of the data.
        self._artifacts = (CONFIG, REPORT) if sends_report else (CONFIG,)
        self._logged_steps: dict[str, set[int]] = {}
        """For each metric, these are the steps that the server already has."""
        self.answered = 0.0
        """This is the monotonic time of the server's last response."""

    def open(self) -> None:
        """Find or create the MLflow run, and send the parameters and metrics that it lacks."""
        disable_telemetry()
        from mlflow import MlflowClient
        from mlflow.entities import Param

        self._client, self.answered = MlflowClient(self._server), time.monotonic()
        record = read_record(self._folder.location)
        run = self._find_or_create_run(_make_run_tag(record, self._folder))
        self._id = run.info.run_id
        self._logged_steps = {
            name: {point.step for point in self._call("get_metric_history", self._id, name)}
            for name in run.data.metrics
        }
        settings = {
            _sanitize_key(to_dotted_key(key)): text[:_LONGEST_VALUE]
            for key, value in flatten_settings(record.settings).items()
            if value is not None and key[0] not in CHANGEABLE_SECTIONS
            for text in [value if isinstance(value, str) else json.dumps(value)]
        }
        new = [Param(name, value) for name, value in settings.items() if name not in run.data.params]
        for start in range(0, len(new), _PARAMETERS_AT_ONCE):
            self._call("log_batch", self._id, params=new[start : start + _PARAMETERS_AT_ONCE])
        for name, value in settings.items():
            if run.data.params.get(name, value) != value:  # MLflow cannot change a parameter.
                self._call("set_tag", self._id, name, value)
        self._call("update_run", self._id, "RUNNING")
        self.send(record.log())

    def send(self, records: Iterable[Record]) -> None:
        """Log the records' metrics, skipping steps that the server has, which a resumed run repeats."""
        from mlflow.entities import Metric

        points = {
            (name, record["step"]): Metric(name, value, int(1000 * timestamp), record["step"])
            for record in records
            for timestamp in [record["timing"].get("time", time.time())]
            for tag, value in tracker_values(record).items()
            if isinstance(value, int | float)
            and record["step"] not in self._logged_steps.get(name := _sanitize_key(tag), ())
        }
        metrics = list(points.values())
        for start in range(0, len(metrics), _METRICS_AT_ONCE):
            self._call("log_batch", self._id, metrics[start : start + _METRICS_AT_ONCE], synchronous=True)
        for name, step in points:
            self._logged_steps.setdefault(name, set()).add(step)

    def close(self, status: str) -> None:
        """End the run, even if the artifact store refuses its files."""
        try:
            self._send_results(status)
        finally:
            self._call("set_terminated", self._id, status)

    def _send_results(self, status: str) -> None:
        """Log the final scores and, if the run finished, upload its artifacts."""
        record = read_record(self._folder.location)
        if run := record.analysis.get("run"):
            # The curves are the network's. These score the final model: a best checkpoint or an ensemble.
            final = {f"final/{split}": flat_scores(run[split]) for split in ("valid", "test") if run[split]}
            self.send(
                {"step": run["steps"], "split": split, "metrics": metrics, "timing": {}}
                for split, metrics in final.items()
            )
        for name in self._artifacts if status == "FINISHED" else ():
            with contextlib.suppress(storage.NotFound):
                self._call("log_text", self._id, storage.read(self._folder.path(name)).decode(), name)

    def _resolve_experiment_id(self) -> str:
        """Return the experiment's id, creating the experiment if needed.

        As in MLflow's `start_run`, a name in the environment takes precedence over an id.
        """
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name and (chosen := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            return chosen
        name = name or "paceline"
        if not (found := self._call("get_experiment_by_name", name)):
            with contextlib.suppress(Exception):  # Another run may be creating it now.
                self._call("create_experiment", name)
            found = self._call("get_experiment_by_name", name)
        if not found:
            raise LookupError(f'it did not make the experiment "{name}"')
        return found.experiment_id

    def _find_or_create_run(self, run_tag: str) -> Any:
        experiment = self._resolve_experiment_id()
        if runs := self._call("search_runs", [experiment], f"tags.`{TAG}` = '{run_tag}'"):
            return runs[0]
        place = storage.redact(self._folder.location)
        tags = {TAG: run_tag, "paceline.folder": place}
        return self._call("create_run", experiment, tags=tags, run_name=storage.name_of(place))

    def _call(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        """Call a method of the MLflow client, and record when the server answered."""
        answer = getattr(self._client, method)(*arguments, **keywords)
        self.answered = time.monotonic()
        return answer


def _make_run_tag(record: RunRecord, folder: RunFolder) -> str:
    """Return the tag that identifies this run in MLflow: a hash of a stored random id, settings and data.

    The id is stored before the server is contacted, so a killed process always finds its run again. The
    settings count too, since another run may take over a folder in which nothing was saved.
    """
    if not storage.exists(location := folder.path(TRACKING)):
        storage.write(location, uuid.uuid4().hex.encode())
    fixed = sorted(
        (to_dotted_key(key), json.dumps(value))
        for key, value in flatten_settings(record.settings).items()
        if key[0] not in CHANGEABLE_SECTIONS and key[-1] not in _MAY_CHANGE and not is_path_key(key)
    )
    identity = json.dumps([fixed, record.contents], sort_keys=True).encode()
    return hashlib.sha256(storage.read(location) + identity).hexdigest()[:32]


def _sanitize_key(text: str) -> str:
    """Return `text` as an MLflow key, a plain relative path. A changed name gets a hash to stay unique."""
    plain = re.sub(r"[^\w./ -]|^[./]|/(?=[./]|$)", "_", text)
    if plain == text and len(text) <= _LONGEST_NAME:
        return text
    return f"{plain[: _LONGEST_NAME - 7]} {hashlib.sha256(text.encode(errors='replace')).hexdigest()[:6]}"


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
            return  # The run was refused, and the folder may be another run's.
        self._status, since = status, time.monotonic()
        self._ending.set()
        if not self._thread.ident:
            self._thread.start()
        while self._thread.is_alive():
            if time.monotonic() - max(since, self._run.answered) > LAST_WAIT_SECONDS:
                self._warn_once("it does not answer")
                return
            self._thread.join(0.1)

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
    if not (server := setting if isinstance(setting, str) else os.environ.get("MLFLOW_TRACKING_URI")):
        raise PacelineError(
            f"{user_config.place(('log', 'mlflow'))}: MLFLOW_TRACKING_URI is not set. Set it, or give the "
            "server's URL as log.mlflow."
        )
    if not find_spec("mlflow"):
        import_extra("mlflow", "mlflow", "log.mlflow")
    mirror, status = MlflowCallback(server, folder, bool(user_config.get("log", "mlflow_report"))), "FAILED"
    with contextlib.ExitStack() as stack:
        for name in _ENVIRONMENT.keys() - os.environ.keys():
            os.environ[name] = _ENVIRONMENT[name]
            stack.callback(os.environ.pop, name, None)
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
