"""Choosing the device on which a trained network predicts."""

import contextlib
import functools
from collections.abc import Iterator

import torch
from torch import nn

from paceline import notices
from paceline.config.training import Machine
from paceline.engine import devices, memory, precision, torch_globals
from paceline.engine.evaluation import evaluating

MIN_GPU_PARAMETERS = 5_000_000
"""Starting a GPU takes a second or two, so it pays only for a network about as large as a pretrained one."""


class InferenceDevice:
    """Moves a network to the device that `machine` selects, and sets its threads for each prediction.

    If `machine` is None, the network is being trained, and its device and threads are left alone.
    """

    def __init__(self, network: nn.Module, machine: Machine | None = None) -> None:
        self._network, self._threads = network, machine and torch_globals.thread_count(machine.threads)
        # Switching modes takes as long as predicting a row, so only a network in training does that.
        self._evaluating = torch.no_grad if machine else functools.partial(evaluating, network)
        if machine:
            network.eval()
        if machine and machine.device != "auto":
            with memory.explain_out_of_memory():
                network.to(devices.requested_device(machine.device))
        elif machine and devices.listed_gpu():
            _move_to_gpu_if_large(network)

    @contextlib.contextmanager
    def predicting(self, spare: int = 0) -> Iterator[None]:
        """Put the network in eval mode for the block. `spare` threads are left for other work."""
        threads = self._threads and torch_globals.threads(max(1, self._threads - spare))
        with (
            threads or contextlib.nullcontext(),
            memory.explain_out_of_memory(),
            self._evaluating(),
            precision.float32_mode(),
        ):
            yield


def _move_to_gpu_if_large(network: nn.Module) -> None:
    """Move a large network to a working GPU. Embedding tables do not count, since look-ups are cheap."""
    layers = [module for module in network.modules() if not isinstance(module, nn.Embedding)]
    if sum(p.numel() for layer in layers for p in layer.parameters(recurse=False)) < MIN_GPU_PARAMETERS:
        notices.inform("Predicting on cpu: this network is too small to gain from a GPU (machine.device).")
        return
    try:
        with memory.explain_out_of_memory():
            network.to(device := devices.working_gpu())
    except Exception as reason:  # the CPU can do the job, so no fault here is worth stopping for
        network.cpu()
        notices.warn(f"Predicting stays on cpu: {str(reason).rstrip('.')} (machine.device).")
    else:
        notices.inform(f"Predicting on {device} (machine.device).")
