"""Starting more training processes on this machine. The one that the user started is the first."""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from paceline import storage
from paceline.children import Child
from paceline.config.user_config import Stated, Values
from paceline.errors import PacelineError, RankLost

EXIT_WAIT_SECONDS = 10
FAILED, MENDABLE, LOST_CONTACT = 1, 2, 3
"""A worker's exit codes. The first is Python's own, after a traceback."""


def in_group() -> bool:
    """Whether a launcher started this process as one of several."""
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


def is_first() -> bool:
    return int(os.environ.get("RANK", 0)) == 0 or not in_group()


@contextlib.contextmanager
def launched(stated: Stated, out: str, extend: bool) -> Iterator[Callable[[], None]]:
    """Start the workers. The value waits until they are ready, since joining would not notice a death."""
    count = stated.get("machine", "processes") or 1
    if count == 1 or "WORLD_SIZE" in os.environ:
        yield lambda: None
        return
    if stated.frames or stated.get("data", "train") == "-":
        raise PacelineError("machine.processes: several processes need the data in a file. Write it to one.")
    if os.name != "posix":
        raise PacelineError("machine.processes: this needs Linux, macOS or WSL. Leave it out.")
    order = {"settings": stated.values, "out": out, "extend": extend}
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="paceline-")))
        stack.enter_context(_group_environment(count, folder / "meeting"))
        workers = [stack.enter_context(_worker(rank, order)) for rank in range(1, count)]

        def meet() -> None:
            for rank, worker in enumerate(workers, 1):
                if not worker.answers().read(1):
                    raise RankLost(f"Process {rank} of {count} died while starting. Repeat the command.")

        try:
            yield meet
        except RankLost as lost:
            raise _cause(lost, workers) from None


def _cause(lost: RankLost, workers: list[Child]) -> Exception:
    """A worker's own error, if that is why contact was lost. It leaves the group before it has told of it."""
    deadline = time.monotonic() + EXIT_WAIT_SECONDS
    for worker in workers:
        with contextlib.suppress(subprocess.TimeoutExpired):
            worker.process.wait(max(0, deadline - time.monotonic()))
    said = storage.redact("\n".join(filter(None, (worker.output() for worker in workers))))[-4000:]
    codes = [worker.process.returncode for worker in workers]
    if MENDABLE in codes:
        return PacelineError(said)
    if FAILED in codes:
        return RankLost(f"Process {codes.index(FAILED) + 1} of {len(codes) + 1} failed:\n{said}")
    return RankLost(f"{lost}\nThe other processes said:\n{said}") if said else lost


@contextlib.contextmanager
def _group_environment(count: int, meeting_file: Path) -> Iterator[None]:
    shared = {"WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count), "RANK": "0", "LOCAL_RANK": "0"}
    shared["PACELINE_MEETING_FILE"] = str(meeting_file)
    # Nothing needs to listen beyond this machine.
    if loopback := {"lo", "lo0"} & {name for _, name in socket.if_nameindex()}:
        shared["GLOO_SOCKET_IFNAME"] = loopback.pop()
    before = {name: os.environ[name] for name in shared if name in os.environ}
    os.environ.update(shared)
    try:
        yield
    finally:
        for name in shared:
            del os.environ[name]
        os.environ.update(before)


@contextlib.contextmanager
def _worker(rank: int, order: Values) -> Iterator[Child]:
    """A worker answers with one byte when it is ready."""
    with Child(
        "paceline.workflows.worker", environment={"RANK": str(rank), "LOCAL_RANK": str(rank)}
    ) as worker:
        try:
            with contextlib.suppress(BrokenPipeError):  # its missing answer reports it
                worker.stdin.write(json.dumps(order).encode() + b"\n")
                worker.stdin.flush()
            yield worker
        finally:
            with contextlib.suppress(OSError):
                worker.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.process.wait(EXIT_WAIT_SECONDS)


def exit_with_parent() -> None:
    """In a worker: its input closes when the first process ends, however that happens."""

    def wait() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
