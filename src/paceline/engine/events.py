"""Encoding TensorBoard event files. The usual writers would bypass `storage`, and are slow to import."""

import functools
import struct
import time
from typing import Any

from paceline.protobufs import masked_crc, message_class

_MESSAGES = {
    "Event": "double wall_time, int64 step, string file_version, Summary summary@5",
    "Summary": "Value value[]",
    "Value": "string tag, float simple_value, Tensor tensor@8, Metadata metadata@9",
    "Tensor": "int32 dtype, bytes string_val@8[]",
    "Metadata": "Plugin plugin_data",
    "Plugin": "string plugin_name",
}
_STRING = 7


def header() -> bytes:
    """Return the record that starts an event file."""
    return _to_tfrecord(_event_class()(wall_time=time.time(), file_version="brain.Event:2"))


def event(step: int, seconds: float, values: dict[str, Any]) -> bytes:
    """Return the record of one step's scalars and texts, at the wall time `seconds`."""
    message = _event_class()(wall_time=seconds, step=step)
    for tag, value in values.items():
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
    """Return the protobuf message class of a TensorBoard event."""
    return message_class(_MESSAGES)
