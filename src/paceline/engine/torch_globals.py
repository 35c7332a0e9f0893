"""Torch's global settings, each changed for a while and then put back as the host program had it."""

import contextlib
import os
import random
from collections.abc import Iterator

import numpy as np
import torch

from paceline import process


def thread_count(stated: int | None) -> int:
    share = max(1, process.usable_cores() // process.local_processes())
    # torchrun sets one thread for each process whatever the cores, so its choice is not a limit.
    launched = "TORCHELASTIC_RUN_ID" in os.environ
    return stated or (share if launched else min(share, torch.get_num_threads()))


@contextlib.contextmanager
def threads(count: int) -> Iterator[None]:
    """Each change empties oneDNN's cache and rebuilds a pool, so the command is not put back."""
    before = torch.get_num_threads()
    if count != before:
        torch.set_num_threads(count)
    try:
        yield
    finally:
        if torch.get_num_threads() != before and not process.is_tuned():
            torch.set_num_threads(before)


@contextlib.contextmanager
def random_state() -> Iterator[None]:
    """The global generators of Python, NumPy and torch's CPU."""
    of_python, of_numpy, of_torch = (
        random.getstate(),
        np.random.get_state(legacy=False),
        torch.get_rng_state(),
    )
    try:
        yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
        torch.set_rng_state(of_torch)


@contextlib.contextmanager
def gpu(device: torch.device, deterministic: bool) -> Iterator[None]:
    """Make a GPU that has been started the one to train on."""
    with contextlib.ExitStack() as undo:
        if device.type == "mps" and torch.backends.mps.is_built():
            undo.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
        elif device.type == "cuda":
            for generator in torch.cuda.default_generators:
                undo.callback(generator.set_state, generator.get_state())
            undo.callback(torch.cuda.set_device, torch.cuda.current_device())
            undo.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
            undo.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
            torch.cuda.set_device(device)
            # The same switch as `use_deterministic_algorithms`, which would also import the compiler.
            # `Determinism` makes it strict for each training step.
            torch.set_deterministic_debug_mode("warn" if deterministic else "default")
            torch.backends.cudnn.benchmark = not deterministic
        yield
