"""A run's folder as a run in MLflow. It asks what the server has, and sends only what that lacks."""

import contextlib
import hashlib
import json
import os
import re
import time
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

from paceline import storage
from paceline.config.loading import is_path_key
from paceline.config.user_config import dotted, flattened
from paceline.engine.records import Record, tagged
from paceline.run.folder import CONFIG, REPORT, TRACKING, RunFolder
from paceline.run.identity import FREE_SECTIONS
from paceline.run.record import RunRecord, flat_scores, read_record
from paceline.telemetry import disable_telemetry

TAG = "paceline.run"
_METRICS_AT_ONCE, _PARAMETERS_AT_ONCE, _LONGEST_VALUE, _LONGEST_NAME = 1000, 100, 500, 250
_MAY_CHANGE = ("epochs", "steps", "restarts", "accumulate")
_ENVIRONMENT = {
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # By default it tries a dead server for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}


def server_of(setting: str | bool) -> str | None:
    return setting if isinstance(setting, str) else os.environ.get("MLFLOW_TRACKING_URI")


@contextlib.contextmanager
def short_patience() -> Iterator[None]:
    """MLflow takes these settings from the environment alone. Any that the user has made stay."""
    ours = {name: value for name, value in _ENVIRONMENT.items() if name not in os.environ}
    os.environ.update(ours)
    try:
        yield
    finally:
        for name in ours:
            os.environ.pop(name, None)


class MlflowRun:
    def __init__(self, server: str, folder: RunFolder, sends_report: bool) -> None:
        self._server, self._folder = server, folder
        self._artifacts = (CONFIG, REPORT) if sends_report else (CONFIG,)  # a report shows rows of the data
        self._steps: dict[str, set[int]] = {}
        """For each metric, those that the server has."""
        self.answered = 0.0
        """When it last did."""

    def open(self) -> None:
        """Find or make the run, and bring it level with the folder."""
        disable_telemetry()
        from mlflow import MlflowClient
        from mlflow.entities import Param

        self._client, self.answered = MlflowClient(self._server), time.monotonic()
        record = read_record(self._folder.location)
        run = self._found(_mark(record, self._folder))
        self._id = run.info.run_id
        self._steps = {
            name: {point.step for point in self._call("get_metric_history", self._id, name)}
            for name in run.data.metrics
        }
        settings = {
            _name(dotted(key)): (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_VALUE]
            for key, value in flattened(record.settings).items()
            if value is not None and key[0] not in FREE_SECTIONS
        }
        new = [Param(name, value) for name, value in settings.items() if name not in run.data.params]
        for start in range(0, len(new), _PARAMETERS_AT_ONCE):
            self._call("log_batch", self._id, params=new[start : start + _PARAMETERS_AT_ONCE])
        for name, value in settings.items():
            if run.data.params.get(name, value) != value:  # MLflow never changes a parameter
                self._call("set_tag", self._id, name, value)
        self._call("update_run", self._id, "RUNNING")
        self.send(record.log())

    def send(self, records: Iterable[Record]) -> None:
        """A resumed run repeats the steps since its checkpoint, and those are not sent again."""
        from mlflow.entities import Metric

        points = {
            (name, record["step"]): Metric(name, value, int(1000 * moment), record["step"])
            for record in records
            for moment in [record["timing"].get("time", time.time())]
            for tag, value in tagged(record).items()
            if isinstance(value, int | float)
            and record["step"] not in self._steps.get(name := _name(tag), ())
        }
        metrics = list(points.values())
        for start in range(0, len(metrics), _METRICS_AT_ONCE):
            self._call("log_batch", self._id, metrics[start : start + _METRICS_AT_ONCE], synchronous=True)
        for name, step in points:
            self._steps.setdefault(name, set()).add(step)

    def close(self, status: str) -> None:
        """End the run, even if the artifact store refuses its files."""
        try:
            self._send_results(status)
        finally:
            self._call("set_terminated", self._id, status)

    def _send_results(self, status: str) -> None:
        record = read_record(self._folder.location)
        if run := record.analysis.get("run"):
            # The curves are the network's. These are of what was delivered: its best step, or a blend.
            self.send(
                {"step": run["steps"], "split": f"final/{split}", "metrics": flat_scores(own), "timing": {}}
                for split in ("valid", "test")
                if (own := run[split])
            )
        for name in self._artifacts if status == "FINISHED" else ():
            with contextlib.suppress(storage.NotFound):
                self._call("log_text", self._id, storage.read(self._folder.path(name)).decode(), name)

    def _experiment_id(self) -> str:
        """As in MLflow's own `start_run`, a name in the environment comes before an id."""
        if (chosen := os.environ.get("MLFLOW_EXPERIMENT_ID")) and not os.environ.get(
            "MLFLOW_EXPERIMENT_NAME"
        ):
            return chosen
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "paceline"
        if not (found := self._call("get_experiment_by_name", name)):
            with contextlib.suppress(Exception):  # another run may be making it now
                self._call("create_experiment", name)
            found = self._call("get_experiment_by_name", name)
        if not found:
            raise LookupError(f'it did not make the experiment "{name}"')
        return found.experiment_id

    def _found(self, mark: str) -> Any:
        experiment = self._experiment_id()
        if runs := self._call("search_runs", [experiment], f"tags.`{TAG}` = '{mark}'"):
            return runs[0]
        place = storage.redact(self._folder.location)
        tags = {TAG: mark, "paceline.folder": place}
        return self._call("create_run", experiment, tags=tags, run_name=storage.name_of(place))

    def _call(self, method: str, *arguments: Any, **named: Any) -> Any:
        answer = getattr(self._client, method)(*arguments, **named)
        self.answered = time.monotonic()
        return answer


def _mark(record: RunRecord, folder: RunFolder) -> str:
    """It is stored before the server hears of it, so no kill can leave a run that is not found again.

    The settings count too, since another run may take over a folder in which nothing was saved.
    """
    if not storage.exists(location := folder.path(TRACKING)):
        storage.write(location, uuid.uuid4().hex.encode())
    fixed = sorted(
        (dotted(key), json.dumps(value))
        for key, value in flattened(record.settings).items()
        if key[0] not in FREE_SECTIONS and key[-1] not in _MAY_CHANGE and not is_path_key(key)
    )
    about = json.dumps([fixed, record.contents], sort_keys=True).encode()
    return hashlib.sha256(storage.read(location) + about).hexdigest()[:32]


def _name(text: str) -> str:
    """MLflow takes only names that are plain relative paths. One that is changed stays apart from others."""
    plain = re.sub(r"[^\w./ -]|^[./]|/(?=[./]|$)", "_", text)
    if plain == text and len(text) <= _LONGEST_NAME:
        return text
    return f"{plain[: _LONGEST_NAME - 7]} {hashlib.sha256(text.encode(errors='replace')).hexdigest()[:6]}"
