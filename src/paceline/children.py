"""Provides the one way to start a child process."""

import atexit
import contextlib
import importlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Hashable, Iterator, Mapping
from contextvars import ContextVar
from typing import IO, Any, cast

from paceline.telemetry import disable_telemetry

_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[2:]; import paceline.children as c; c._run_main(sys.argv[1])"
_ANSWERS_BEGIN = b"paceline: answers begin\n"
_OUTPUT_TAIL_BYTES = 4000
MEMBER_WORKER = "paceline.rows.ensemble.worker"


class Child(contextlib.AbstractContextManager["Child"]):
    """A new interpreter that calls `main(answers, *arguments)` in a module. Leaving the block kills it.

    The arguments travel as JSON on the command line, so anything large or secret belongs on `stdin`.
    `answers` is a binary stream to the parent. Whatever the child prints goes to `output()` instead.
    """

    def __init__(self, module: str, *arguments: Any, environment: Mapping[str, str] | None = None) -> None:
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (closed on exit)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOTSTRAP, json.dumps([module, *arguments]), *_build_import_path()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
            env={**os.environ, **(environment or {})},
        )
        self.stdin = cast(IO[bytes], self.process.stdin)
        self._has_begun = False

    def __exit__(self, *error: object) -> None:
        """Kill the child and close its streams."""
        self.process.kill()
        with self._output, contextlib.suppress(OSError):  # unsent input cannot be flushed any more
            self.process.__exit__(None, None, None)
        self.process.wait()

    def answers(self) -> IO[bytes]:
        """Return the stream that the child answers on, once it has started. It ends when the child does."""
        stream = cast(IO[bytes], self.process.stdout)
        # A `sitecustomize` or a `.pth` file can print before the child has redirected its output.
        while not self._has_begun and (line := stream.readline()):
            self._has_begun = line.endswith(_ANSWERS_BEGIN)
        return stream

    def output(self) -> str:
        """Return the end of what the child has printed, which includes any traceback."""
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - _OUTPUT_TAIL_BYTES))
        return self._output.read().decode(errors="replace").strip()


_waiting: dict[str, Child] = {}


def start_early(module: str) -> None:
    """Start a child that `start_child` will take over, so that its imports overlap this process's."""
    _waiting[module] = Child(module)
    atexit.register(_waiting[module].process.kill)


def start_child(module: str) -> Child:
    """Return the child that was started early for a module, or else a new one."""
    return _waiting.pop(module, None) or Child(module)


IDLE_SECONDS = 30.0
_reuses_children: ContextVar[bool] = ContextVar("reuse", default=False)
_idle: dict[Hashable, tuple[Child, threading.Timer]] = {}


@contextlib.contextmanager
def reusing_children() -> Iterator[None]:
    """Let the block's children wait for more work, since starting one takes longer than a small fit."""
    token = _reuses_children.set(True)
    try:
        yield
    finally:
        _reuses_children.reset(token)


def keep_idle(key: Hashable, child: Child) -> bool:
    """Keep a child for `take_idle`, if children are being reused, and return whether it was kept."""
    timer = threading.Timer(IDLE_SECONDS, _end_idle, [key := (os.getpid(), key)])
    timer.daemon, entry = True, (child, timer)
    if is_kept := _reuses_children.get() and _idle.setdefault(key, entry) is entry:
        timer.start()
    return is_kept


def take_idle(key: Hashable) -> Child | None:
    """Return a living child that this process kept under `key`, if children are being reused."""
    if not _reuses_children.get() or not (entry := _idle.pop((os.getpid(), key), None)):
        return None
    entry[1].cancel()
    if entry[0].process.poll() is None:
        return entry[0]
    entry[0].__exit__()
    return None


def _end_idle(key: Hashable) -> None:
    if entry := _idle.pop(key, None):
        entry[0].__exit__()


def _build_import_path() -> list[str]:
    """Return this process's path, with the folders of the user's scripts last, where they hide no library."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    script_folders = {os.getcwd(), os.path.dirname(os.path.realpath(script or "-"))}
    script_folders.discard(os.path.realpath(os.path.dirname(os.path.dirname(__file__))))
    path = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]  # imports skip the rest
    return sorted(path, key=lambda entry: os.path.realpath(entry) in script_folders)


def _run_main(call: str) -> None:
    """Run a module's `main` in the child, with the real stdout reserved for answers to the parent."""
    module, *arguments = json.loads(call)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    answers.write(_ANSWERS_BEGIN)
    answers.flush()
    disable_telemetry()
    importlib.import_module(module).main(answers, *arguments)
