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
from functools import partial
from typing import Any, BinaryIO

from paceline.process import torch_libraries, tune_process

_OPENMP = "libgomp.so.1"


def main(answers: BinaryIO) -> None:
    """Run the child process that fits the members, and send its results to `answers`."""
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
    """Fit each list of jobs that arrives, and send back the progress and results.

    A pair of numbers sets how many cores are free now, and how many will be at most.
    """
    from paceline.rows.ensemble.audition import Audition
    from paceline.rows.models.base import FitContext, FitJob

    report_times: list[float] = []

    def report_progress(status: str) -> None:
        report_times.append(time.perf_counter())
        _send(answers, "status", status)

    context = FitContext(tell=report_progress)
    job_lists: queue.Queue[list[FitJob]] = queue.Queue()

    def listen() -> None:
        try:
            while True:
                if isinstance(message := pickle.load(sys.stdin.buffer), tuple):
                    context.cores, context.max_cores = message
                else:
                    job_lists.put(message)
        finally:  # the input closes when the parent ends, however that happens
            os._exit(0)

    # Import these now, while the parent is still reading its data.
    importlib.import_module("scipy.sparse")
    members, errors = {}, {}
    for module in pickle.load(sys.stdin.buffer):
        member = importlib.import_module(module).MEMBER
        members[member.name] = member
        try:
            _import_libraries(member)
        except (ImportError, OSError) as error:
            errors[member.name] = str(error)
    threading.Thread(target=listen, daemon=True).start()
    while True:
        audition = Audition()
        for job in job_lists.get():
            member, tensors = members[job.member], job.tensors
            if tensors is None and job.member in errors:
                _send(answers, "unavailable", errors[job.member])
                continue
            if tensors is None:
                report_times.clear()
                context.earns_weight = partial(audition.earns_weight, member, job)
                started = time.perf_counter()
                fitted = member.fit(job.problem, job.settings, context)
                tensors = {name: array.copy("C") for name, array in fitted.items()}  # as safetensors needs
                starting = min(report_times, default=started) - started
                _send(answers, "fitted", (tensors, time.perf_counter() - started, starting))
            audition.add(member, job, tensors)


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
