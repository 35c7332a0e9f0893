"""The subprocess that fits members. It reads pickled jobs from standard input, and pickles its answers."""

import ctypes
import importlib
import os
import pickle
import queue
import signal
import sys
import threading
import time
import traceback
from typing import Any, BinaryIO

from paceline.process import torch_libraries, tune_process

_OPENMP = "libgomp.so.1"


def main(answers: BinaryIO) -> None:
    """Run the child process that fits trees and linear models, and send its results to `answers`."""
    for stop in (signal.SIGINT, signal.SIGTERM):  # a terminal or a scheduler sends them here too
        signal.signal(stop, signal.SIG_IGN)
    tune_process()
    # LightGBM would import all of these if it could, which takes longer than most fits.
    sys.modules.update(dict.fromkeys(("pandas", "sklearn", "matplotlib", "pyarrow", "polars", "dask")))  # type: ignore[arg-type]
    try:
        _serve(answers)
    except Exception:
        _send(answers, "failed", traceback.format_exc())
        os._exit(1)


def _serve(answers: BinaryIO) -> None:
    """Fit each job that arrives, and send back its progress and result. An integer sets the core count."""
    from paceline.rows.models.base import FitContext, FitJob

    report_times: list[float] = []

    def report_progress(status: str) -> None:
        report_times.append(time.perf_counter())
        _send(answers, "status", status)

    context = FitContext(tell=report_progress)
    jobs: queue.Queue[FitJob] = queue.Queue()

    def listen() -> None:
        try:
            while True:
                if isinstance(message := pickle.load(sys.stdin.buffer), int):
                    context.cores = message
                else:
                    jobs.put(message)
        finally:  # the input closes when the parent ends, however that happens
            os._exit(0)

    # Import these now, while the parent is still reading its data.
    importlib.import_module("scipy.sparse")
    fitters: dict[str, Any] = {}
    for module in pickle.load(sys.stdin.buffer):
        member = importlib.import_module(module).MEMBER
        try:
            _import_libraries(member)
            fitters[member.name] = member.fit
        except (ImportError, OSError) as error:
            fitters[member.name] = error
    threading.Thread(target=listen, daemon=True).start()
    while job := jobs.get():
        if isinstance(fitter := fitters[job.member], Exception):
            _send(answers, "unavailable", str(fitter))
        else:
            report_times.clear()
            started = time.perf_counter()
            tensors = fitter(job.problem, job.settings, context)
            tensors = {name: array.copy("C") for name, array in tensors.items()}  # as safetensors needs
            _send(
                answers,
                "fitted",
                (tensors, time.perf_counter() - started, min(report_times, default=started) - started),
            )


def _import_libraries(member: Any) -> None:
    """Import what fits a member. Slim images lack the OpenMP that LightGBM links to, but torch brings one."""
    try:
        member.import_libraries()
    except OSError as error:
        folder = torch_libraries()
        if _OPENMP not in str(error) or not folder or not (folder / _OPENMP).exists():
            raise
        ctypes.CDLL(str(folder / _OPENMP))
        member.import_libraries()


def _send(answers: BinaryIO, kind: str, content: object) -> None:
    pickle.dump((kind, content), answers, pickle.HIGHEST_PROTOCOL)
    answers.flush()
