"""Finished members in a run's folder, so that a resumed or extended run does not fit them again."""

import contextlib
import dataclasses
import hashlib
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import safetensors.numpy

from paceline import notices, storage
from paceline.rows.ensemble.process import Finished
from paceline.rows.models.base import Order
from paceline.run.folder import MEMBERS
from paceline.run.resume import Claim

_SEAL, _SECONDS = "seal", "seconds"


class Shelf(contextlib.AbstractContextManager["Shelf"]):
    """A file is named for all that its member was fitted from, and holds its own hash."""

    def __init__(self, claim: Claim) -> None:
        self._claim, self._writer = claim, ThreadPoolExecutor(1, "paceline-shelf")
        self._writing: list[Future[None]] = []
        self._is_closed = False

    def __exit__(self, *error: object) -> None:
        self._is_closed = True
        self._writer.shutdown()

    def find(self, order: Order) -> Finished | None:
        if not storage.exists(self._claim.request.folder.path(MEMBERS)):
            return None
        location = self._location(order)
        try:
            tensors = safetensors.numpy.load(storage.read(location))
            if tensors.pop(_SEAL).tobytes() == _digest(tensors):
                seconds = float(tensors.pop(_SECONDS)[0])
                return Finished(order.member, order.head, tensors, seconds)
        except storage.NotFound:
            return None
        except (safetensors.SafetensorError, KeyError, ValueError):
            pass
        notices.warn(f"{storage.redact(location)} is damaged, so that member is fitted again.")
        return None

    def keep(self, order: Order, finished: Finished) -> None:
        self._writing.append(self._writer.submit(self._write, order, finished))

    def wait(self) -> None:
        for writing in self._writing:
            writing.result()

    def _write(self, order: Order, finished: Finished) -> None:
        while not self._claim.begun.wait(0.05):  # until then the run may yet be refused, and leave no trace
            if self._is_closed:
                return
        tensors = finished.tensors | {_SECONDS: np.array([finished.seconds])}
        content = safetensors.numpy.save(tensors | {_SEAL: np.frombuffer(_digest(tensors), np.uint8)})
        self._claim.confirm()
        storage.write(self._location(order), content)

    def _location(self, order: Order) -> str:
        name = f"{order.member}-{_digest([order.settings.plain(), order.problem]).hex()[:16]}.safetensors"
        return self._claim.request.folder.path(MEMBERS, name)


def _digest(value: Any) -> bytes:
    """Of arrays and plain values, in any nest of dataclasses, dicts and lists."""
    if isinstance(value, np.ndarray):
        return hashlib.sha256(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data).digest() + (
            f"{value.dtype}{value.shape}".encode()
        )
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        value = sorted(value.items())
    content = b"".join(map(_digest, value)) if isinstance(value, list | tuple) else repr(value).encode()
    return hashlib.sha256(content).digest()
