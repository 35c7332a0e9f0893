"""Starting more training processes on this machine. The process that the user started is rank 0."""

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
from paceline.config.user_config import UserConfig, Values
from paceline.errors import PacelineError, RankLost

EXIT_WAIT_SECONDS = 10
FAILED, USER_ERROR, LOST_CONTACT = 1, 2, 3
"""A worker's exit codes: after a traceback (Python's own code), a user's error, and a lost connection."""


def is_distributed() -> bool:
    """Return whether a launcher started this process as one of several."""
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


def is_first() -> bool:
    """Return whether this process is rank 0, or the only process."""
    return int(os.environ.get("RANK", 0)) == 0 or not is_distributed()


@contextlib.contextmanager
def launch_workers(user_config: UserConfig, out: str, extend: bool) -> Iterator[Callable[[], None]]:
    """Start the worker processes, and yield a function that waits until they are ready.

    The wait is needed because joining the process group would not notice that a worker has died.
    """
    count = user_config.get("machine", "processes") or 1
    if count == 1 or "WORLD_SIZE" in os.environ:
        yield lambda: None
        return
    if user_config.frames or user_config.get("data", "train") == "-":
        raise PacelineError("machine.processes: several processes need the data in a file. Write it to one.")
    if os.name != "posix":
        raise PacelineError("machine.processes: this needs Linux, macOS or WSL. Leave it out.")
    job = {"settings": user_config.values, "out": out, "extend": extend}
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="paceline-")))
        stack.enter_context(_group_environment(count, folder / "meeting"))
        workers = [stack.enter_context(_start_worker(rank, job)) for rank in range(1, count)]

        def wait_until_ready() -> None:
            for rank, worker in enumerate(workers, 1):
                if not worker.answers().read(1):
                    raise RankLost(f"Process {rank} of {count} died while starting. Repeat the command.")

        try:
            yield wait_until_ready
        except RankLost as lost:
            raise _find_cause(lost, workers) from None


def _find_cause(lost: RankLost, workers: list[Child]) -> Exception:
    """Return a worker's own error if that is why contact was lost, and otherwise `lost`.

    A worker leaves the process group before it reports its error, so this waits for the workers to exit.
    """
    deadline = time.monotonic() + EXIT_WAIT_SECONDS
    for worker in workers:
        with contextlib.suppress(subprocess.TimeoutExpired):
            worker.process.wait(max(0, deadline - time.monotonic()))
    output = storage.redact("\n".join(filter(None, (worker.output() for worker in workers))))[-4000:]
    codes = [worker.process.returncode for worker in workers]
    if USER_ERROR in codes:
        return PacelineError(output)
    if FAILED in codes:
        return RankLost(f"Process {codes.index(FAILED) + 1} of {len(codes) + 1} failed:\n{output}")
    return RankLost(f"{lost}\nThe other processes said:\n{output}") if output else lost


@contextlib.contextmanager
def _group_environment(count: int, rendezvous_file: Path) -> Iterator[None]:
    """Set the environment variables of torch.distributed for the duration of the block."""
    variables = {"WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count), "RANK": "0", "LOCAL_RANK": "0"}
    variables["PACELINE_MEETING_FILE"] = str(rendezvous_file)
    # Nothing needs to listen beyond this machine.
    if loopback := {"lo", "lo0"} & {name for _, name in socket.if_nameindex()}:
        variables["GLOO_SOCKET_IFNAME"] = loopback.pop()
    previous = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(previous)


@contextlib.contextmanager
def _start_worker(rank: int, job: Values) -> Iterator[Child]:
    """Start a worker process and send it its job. It answers with one byte when it is ready."""
    with Child(
        "paceline.workflows.worker", environment={"RANK": str(rank), "LOCAL_RANK": str(rank)}
    ) as worker:
        try:
            with contextlib.suppress(BrokenPipeError):  # its missing answer reports it
                worker.stdin.write(json.dumps(job).encode() + b"\n")
                worker.stdin.flush()
            yield worker
        finally:
            with contextlib.suppress(OSError):
                worker.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.process.wait(EXIT_WAIT_SECONDS)


def exit_with_parent() -> None:
    """Make this worker exit when its standard input closes, as it does however rank 0 ends."""

    def wait() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
