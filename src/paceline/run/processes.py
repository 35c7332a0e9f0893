"""Starting more training processes on this machine. The one that the user started is the first."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from paceline import storage
from paceline.config.stated import Stated, Values
from paceline.errors import PacelineError, RankLost

EXIT_WAIT_SECONDS = 10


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
    order = {"settings": stated.values, "out": out, "extend": extend}
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="paceline-")))
        complaints = stack.enter_context((folder / "stderr").open("a+b"))
        stack.enter_context(_group_environment(count, folder / "meeting"))
        lines = [stack.enter_context(_worker(rank, order, complaints)) for rank in range(1, count)]

        def meet() -> None:
            for rank, line in enumerate(lines, 1):
                if not line.read(1):
                    raise RankLost(f"Process {rank} of {count} died while starting. Repeat the command.")

        try:
            yield meet
        except RuntimeError as error:
            complaints.seek(0)
            if said := complaints.read().decode(errors="replace").strip():
                error.args = (f"{error}\nThe other processes said:\n{storage.redact(said)[-2000:]}",)
            raise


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
def _worker(rank: int, order: Values, complaints: IO[bytes]) -> Iterator[IO[bytes]]:
    """The value gives one byte when the worker is ready, or ends if it dies."""
    own = {"RANK": str(rank), "LOCAL_RANK": str(rank), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", "paceline.workflows.worker"]
    listening, telling = os.pipe()
    with open(listening, "rb", buffering=0) as line:
        try:
            worker = subprocess.Popen(
                command, stdin=subprocess.PIPE, stderr=complaints, env=os.environ | own, pass_fds=[telling]
            )
        finally:
            os.close(telling)
        try:
            assert worker.stdin
            with contextlib.suppress(BrokenPipeError):  # the line reports it
                worker.stdin.write(json.dumps(order | {"ready": telling}).encode() + b"\n")
                worker.stdin.flush()
            yield line
        finally:
            _end(worker)


def exit_with_parent() -> None:
    """In a worker: its input closes when the first process ends, however that happens."""

    def wait() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def _end(worker: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(OSError):
        assert worker.stdin
        worker.stdin.close()
    try:
        worker.wait(EXIT_WAIT_SECONDS)
    except subprocess.TimeoutExpired:
        worker.kill()
        worker.wait()
