"""A run's metrics log: `metrics.jsonl`, and the same numbers as TensorBoard events."""

import functools
import json
import math
import re
import struct
import time
from typing import Any, TypedDict

from paceline import storage
from paceline.protobufs import masked_crc, message_class

_EVENTS = re.compile(r"events\.out\.tfevents\.\d+\.paceline")

# The usual TensorBoard writers would bypass `storage`, and are slow to import.
_MESSAGES = {
    "Event": "double wall_time, int64 step, string file_version, Summary summary@5",
    "Summary": "Value value[]",
    "Value": "string tag, float simple_value, Tensor tensor@8, Metadata metadata@9",
    "Tensor": "int32 dtype, bytes string_val@8[]",
    "Metadata": "Plugin plugin_data",
    "Plugin": "string plugin_name",
}
_STRING = 7

Logged = dict[str, Any]
"""Logged values by name. Each is a metric or a sample of text."""


class Record(TypedDict):
    """One line of `metrics.jsonl`."""

    step: int
    split: str
    metrics: Logged
    timing: dict[str, float]


def without_nan(value: Any) -> Any:
    """Replace NaN and infinity with None in nested dicts, since JSON has neither."""
    if isinstance(value, dict):
        return {name: without_nan(item) for name, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def tracker_values(record: Record) -> Logged:
    """Return a record's values under the names that trackers show, such as `valid/loss`."""
    values = {f"{record['split']}/{name}": value for name, value in record["metrics"].items()}
    return values | {f"timing/{record['split']}_{k}": v for k, v in record["timing"].items() if k != "time"}


def as_line(record: Record) -> bytes:
    return json.dumps(record, allow_nan=False).encode() + b"\n"


class RecordFiles:
    """Mirrors the log that checkpoints hold. Local files grow line by line; remote ones are rewritten."""

    def __init__(self, run_folder: str, tensorboard: bool) -> None:
        self._remote = storage.is_remote(run_folder)
        self._lines = storage.join(run_folder, "metrics.jsonl")
        self._events_folder = storage.join(run_folder, "tensorboard")
        # A new name each time, since TensorBoard assumes that a file it has seen only grows.
        name = f"events.out.tfevents.{time.time_ns() // 1000}.paceline"
        self._events = storage.join(self._events_folder, name) if tensorboard else None

    def rewrite(self, log: bytes) -> None:
        """Replace the files with the whole `log`, and delete earlier TensorBoard files."""
        storage.write(self._lines, log)
        if self._events:
            earlier = b"".join(_event(json.loads(line)) for line in log.splitlines())
            header = _event_class()(wall_time=time.time(), file_version="brain.Event:2")
            storage.write(self._events, _to_tfrecord(header) + earlier)
            for name in storage.list_names(self._events_folder):
                is_earlier = _EVENTS.fullmatch(name) and name != storage.name_of(self._events)
                if is_earlier or storage.is_partial(name):
                    storage.remove_file(storage.join(self._events_folder, name))

    def add(self, record: Record) -> None:
        """Append a record to local files. Remote files wait for `upload`."""
        if not self._remote:
            storage.append(self._lines, as_line(record))
            if self._events:
                storage.append(self._events, _event(record))

    def upload(self, log: bytes) -> None:
        """Rewrite the files if they are remote, where appending is not possible."""
        if self._remote:
            self.rewrite(log)


def _event(record: Record) -> bytes:
    """Encode a record as a TensorBoard event."""
    message = _event_class()(wall_time=record["timing"].get("time", time.time()), step=record["step"])
    for tag, value in tracker_values(record).items():
        if isinstance(value, str):
            entry = message.summary.value.add(tag=tag)
            entry.metadata.plugin_data.plugin_name = "text"
            entry.tensor.dtype = _STRING
            entry.tensor.string_val.append(value.encode())
        elif value is not None:
            message.summary.value.add(tag=tag, simple_value=min(max(value, -3e38), 3e38))
    return _to_tfrecord(message)


def _to_tfrecord(message: Any) -> bytes:
    payload = message.SerializeToString()
    length = struct.pack("<Q", len(payload))
    return length + masked_crc(length) + payload + masked_crc(payload)


@functools.cache
def _event_class() -> Any:
    return message_class(_MESSAGES)
