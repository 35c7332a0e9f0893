"""Context managers that change torch's global settings, and then restore the host program's values."""

import contextlib
import os
import random
from collections.abc import Iterator

import numpy as np
import torch

from paceline import process


def thread_count(requested: int | None) -> int:
    """Return the `requested` number of threads, or else this process's share of the cores."""
    share = max(1, process.usable_cores() // process.local_processes())
    # torchrun sets one thread for each process whatever the cores, so its choice is not a limit.
    under_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
    return requested or (share if under_torchrun else min(share, torch.get_num_threads()))


@contextlib.contextmanager
def threads(count: int) -> Iterator[None]:
    """Set torch's thread count for the block.

    Each change empties oneDNN's cache and rebuilds a pool, so Paceline's own command does not restore it.
    """
    before = torch.get_num_threads()
    if count != before:
        torch.set_num_threads(count)
    try:
        yield
    finally:
        if torch.get_num_threads() != before and not process.is_tuned():
            torch.set_num_threads(before)


@contextlib.contextmanager
def onednn_products() -> Iterator[None]:
    """Send a CPU's float32 matrix products to oneDNN for the block.

    The setting permits oneDNN to round to bfloat16, which it does only with AMX. Elsewhere it stays exact.
    """
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        yield
    finally:
        if before != "bf16":  # or another thread's block has set it, and will restore it
            matmul.fp32_precision = before


@contextlib.contextmanager
def random_state() -> Iterator[None]:
    """Restore the global random generators of Python, NumPy and torch's CPU after the block."""
    with contextlib.ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state(legacy=False))
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        yield


@contextlib.contextmanager
def gpu(device: torch.device, deterministic: bool) -> Iterator[None]:
    """Make an initialised GPU the current device for the block, and then restore its settings and RNG."""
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
            # `Stepper` makes it strict for each training step.
            torch.set_deterministic_debug_mode("warn" if deterministic else "default")
            torch.backends.cudnn.benchmark = not deterministic
        yield
