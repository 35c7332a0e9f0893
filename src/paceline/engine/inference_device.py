"""Choosing the device on which a trained network predicts."""

import contextlib
import copy
import time
from collections.abc import Iterator
from typing import Generic, TypeVar

from torch import nn

from paceline import notices
from paceline.config.training import Machine
from paceline.engine import devices, memory, torch_globals
from paceline.engine.evaluation import evaluating

SLOW_CALL_SECONDS = 0.02
"""A quicker call would gain little: a GPU needs milliseconds for the copies and the launches."""
PATIENCE_SECONDS = 5.0
"""Starting a GPU takes a second or two, so it can pay only for work that is several times as long."""

Network = TypeVar("Network", bound=nn.Module)


class InferenceDevice(Generic[Network]):
    """Holds a network for prediction. With `auto`, it starts on the CPU and moves to a GPU if work is long.

    If `machine` is None, the network is being trained, and its device and threads are left alone.
    """

    def __init__(self, network: Network, machine: Machine | None = None) -> None:
        self._network, self._threads = network, machine and torch_globals.thread_count(machine.threads)
        self._may_move, self._slow_seconds = False, 0.0
        if machine and machine.device != "auto":
            with memory.explain_out_of_memory():
                network.to(devices.requested_device(machine.device))
        elif machine and devices.listed_gpu():
            self._may_move = True
            notices.inform("Predicting on cpu unless the work proves long enough for a GPU (machine.device).")

    @contextlib.contextmanager
    def predicting(self, spare: int = 0) -> Iterator[Network]:
        """Yield the network in eval mode. It may be on another device than in the last call.

        `spare` threads are left for other work.
        """
        if self._may_move and self._slow_seconds >= PATIENCE_SECONDS:
            self._move_to_gpu()
        network, started = self._network, time.perf_counter()
        threads = (
            torch_globals.threads(max(1, self._threads - spare))
            if self._threads
            else contextlib.nullcontext()
        )
        with threads, memory.explain_out_of_memory(), evaluating(network):
            yield network
        if (seconds := time.perf_counter() - started) >= SLOW_CALL_SECONDS:
            self._slow_seconds += seconds

    def _move_to_gpu(self) -> None:
        self._may_move = False
        try:
            device = devices.working_gpu()
            with (
                memory.explain_out_of_memory()
            ):  # a copy, since another thread may be in the middle of a call
                self._network = copy.deepcopy(self._network).to(device)
        except Exception as reason:  # the CPU was doing the job, so no fault here is worth stopping for
            notices.warn(f"Predicting stays on cpu: {str(reason).rstrip('.')} (machine.device).")
        else:
            notices.inform(f"Predicting on {device} from here on: the work has proved long (machine.device).")
