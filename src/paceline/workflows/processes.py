"""Starting more training processes on this machine. The one that the user started is the first."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator

from paceline.config.stated import Stated
from paceline.errors import PacelineError

EXIT_WAIT_SECONDS = 10


def is_first() -> bool:
    return int(os.environ.get("RANK", 0)) == 0 or int(os.environ.get("WORLD_SIZE", 1)) == 1


@contextlib.contextmanager
def launched(stated: Stated, out: str, extend: bool) -> Iterator[None]:
    count = stated.get("machine", "processes") or 1
    if count == 1 or "WORLD_SIZE" in os.environ:
        yield
        return
    if stated.frames or stated.get("data", "train") == "-":
        raise PacelineError("machine.processes: several processes need the data in a file. Write it to one.")
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(_free_port())}
    shared |= {"WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count), "RANK": "0", "LOCAL_RANK": "0"}
    order = json.dumps({"settings": stated.values, "out": out, "extend": extend}).encode()
    workers: list[subprocess.Popen[bytes]] = []
    with tempfile.TemporaryFile() as complaints:
        os.environ.update(shared)
        try:
            for rank in range(1, count):
                environment = os.environ | {"RANK": str(rank), "LOCAL_RANK": str(rank)}
                environment["PYTHONPATH"] = os.pathsep.join(sys.path)
                command = [sys.executable, "-m", "paceline.workflows.worker"]
                workers.append(subprocess.Popen(command, stdin=subprocess.PIPE, stderr=complaints, env=environment))
                assert workers[-1].stdin
                workers[-1].stdin.write(order + b"\n")
                workers[-1].stdin.flush()
            yield
        except RuntimeError as error:
            complaints.seek(0)
            if said := complaints.read().decode(errors="replace").strip():
                error.args = (f"{error}\nThe other processes said:\n{said[-2000:]}",)
            raise
        finally:
            for name in shared:
                del os.environ[name]
            for worker in workers:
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


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
