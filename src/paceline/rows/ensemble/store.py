"""Storing fitted members in a run's folder, so that a resumed or extended run does not fit them again."""

import contextlib
import dataclasses
import hashlib
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import safetensors.numpy

from paceline import notices, storage
from paceline.rows.ensemble.process import FitResult
from paceline.rows.models.base import FitJob
from paceline.run.folder import MEMBERS
from paceline.run.resume import RunLock

_CHECKSUM, _SECONDS = "seal", "seconds"


class MemberStore(contextlib.AbstractContextManager["MemberStore"]):
    """A cache of fitted members. Each file is named by a hash of its job, and holds its own checksum."""

    def __init__(self, lock: RunLock) -> None:
        self._lock, self._writer = lock, ThreadPoolExecutor(1, "paceline-store")
        self._writes: list[Future[None]] = []
        self._is_closed = False

    def __exit__(self, *error: object) -> None:
        self._is_closed = True
        self._writer.shutdown()

    def locate(self, jobs: list[FitJob]) -> list[str]:
        """Return where each job's result is kept. Its name covers earlier jobs, which can cut it short."""
        problems = {id(job.problem): job.problem for job in jobs}
        digests, earlier, locations = {key: _digest(problem) for key, problem in problems.items()}, b"", []
        for job in jobs:
            earlier = _digest([earlier, job.settings.plain(), digests[id(job.problem)]])
            locations.append(
                self._lock.request.folder.path(MEMBERS, f"{job.member}-{earlier.hex()[:16]}.safetensors")
            )
        return locations

    def find(self, job: FitJob, location: str) -> FitResult | None:
        """Return the stored result of a job, or None if it is missing or damaged."""
        if not storage.exists(self._lock.request.folder.path(MEMBERS)):
            return None
        try:
            tensors = safetensors.numpy.load(storage.read(location))
            if tensors.pop(_CHECKSUM).tobytes() == _digest(tensors):
                seconds = float(tensors.pop(_SECONDS)[0])
                return FitResult(job.member, job.head, tensors, seconds)
        except storage.NotFound:
            return None
        except (safetensors.SafetensorError, KeyError, ValueError):
            pass
        notices.warn(f"{storage.redact(location)} is damaged, so that member is fitted again.")
        return None

    def keep(self, location: str, result: FitResult) -> None:
        """Write a job's result in the background."""
        self._writes.append(self._writer.submit(self._write, location, result))

    def wait(self) -> None:
        """Wait until all results are written, and raise any error from writing them."""
        for write in self._writes:
            write.result()

    def _write(self, location: str, result: FitResult) -> None:
        while not self._lock.begun.wait(0.05):  # until then the run may yet be refused, and leave no trace
            if self._is_closed:
                return
        tensors = result.tensors | {_SECONDS: np.array([result.seconds])}
        content = safetensors.numpy.save(tensors | {_CHECKSUM: np.frombuffer(_digest(tensors), np.uint8)})
        self._lock.confirm()
        storage.write(location, content)


def _digest(value: Any) -> bytes:
    """Hash arrays and plain values, nested in any dataclasses, dicts and lists."""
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
