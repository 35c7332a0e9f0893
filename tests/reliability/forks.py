"""Real processes without the cost of importing torch: each is forked from one that has done so."""

import contextlib
import gc
import json
import multiprocessing
import os
import signal
import sys
import tempfile
from pathlib import Path

PATIENCE_SECONDS = 300
"""Only a hang takes so long."""

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
PRELOADED = [
    *("paceline.cli.main", "paceline.run.trainer", "paceline.workflows.fit", "pytest", __name__),
    *(
        "paceline.rows.training",
        "paceline.rows.ensemble.network_training",
        "paceline.language.training",
        "paceline.language.family",
        "paceline.protobufs",
    ),
    *("paceline.workflows.export_process", "onnxruntime", "paceline.workflows.report", "scipy.sparse"),
    "torch.distributed.tensor",  # a stand-in device's first tensor imports it
    "transformers.modeling_utils",  # it takes seconds, in each of a dozen forks
    *("transformers.generation.utils", "transformers.models.auto.modeling_auto"),
    "transformers.models.auto.tokenization_auto",
]

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(PRELOADED)


class Fork:
    """Calls a function in a new process, whose exit code is what the function returns."""

    def __init__(self, function, *arguments, environment=None):
        self._folder = tempfile.TemporaryDirectory(prefix="paceline-fork-")
        variables = dict(os.environ) | (environment or {})
        self._process = _CONTEXT.Process(
            target=_call, args=(function, arguments, variables, self._folder.name), daemon=True
        )
        self._process.start()

    def is_alive(self):
        return self._process.is_alive()

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._process.pid, number)

    def wait(self):
        """The exit code, the output and the notices."""
        self._process.join(PATIENCE_SECONDS)
        if self._process.is_alive():
            self._process.kill()
            raise TimeoutError("The process hangs.")
        with self._folder as folder:
            files = [Path(folder, name) for name in ("stdout", "stderr")]
            return self._process.exitcode, *(file.read_text() if file.exists() else "" for file in files)


def _call(function, arguments, variables, folder):
    gc.freeze()  # a collection would copy every page that the fork shares
    os.environ.clear()
    os.environ.update(variables)
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(Path(folder, name), os.O_WRONLY | os.O_CREAT), descriptor)
    sys.exit(function(*arguments))


def group(count, function, *arguments):
    """The same call in each of so many ranks. Gives what `wait` gives, by rank."""
    with tempfile.TemporaryDirectory(prefix="paceline-group-") as folder:
        shared = {"WORLD_SIZE": str(count), "PACELINE_MEETING_FILE": f"{folder}/meeting"} | LOOPBACK
        ranks = [Fork(function, *arguments, environment=shared | {"RANK": str(i)}) for i in range(count)]
        return [rank.wait() for rank in ranks]


def train(config, out, fault=None, *flags):
    """The `train` command, once `fault` has been called to set a trap."""
    from paceline.cli.main import run

    if fault:
        fault()
    with tempfile.NamedTemporaryFile("w", suffix=".yaml", dir=os.environ["PACELINE_CACHE"]) as file:
        json.dump(config, file)
        file.flush()
        return run(["train", file.name, "--out", str(out), "--json", *flags])


def signal_in_step(step, number=signal.SIGKILL, rank=0, patch=setattr):
    """A trap: the process signals itself in that step, counted from 1. Saves have ended by then."""
    from paceline.engine.loop import Loop

    take_step = Loop._step

    def trapped(loop):
        if loop.progress.steps_completed + 1 == step and loop.ranks.index == rank:
            loop.outputs.checkpoints.wait()
            signal.raise_signal(number)
        take_step(loop)

    patch(Loop, "_step", trapped)


def kill_in_write(name, occurrence):
    """A trap: the process dies when it has written a file of that name but has not yet put it in place."""
    replace, seen = os.replace, []

    def trapped(source, target):
        seen.extend([target] if Path(target).name == name else [])
        if len(seen) == occurrence:
            signal.raise_signal(signal.SIGKILL)
        replace(source, target)

    os.replace = trapped
