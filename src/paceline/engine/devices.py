"""Choosing the device, the precision and the number of threads."""

import contextlib
import os
from dataclasses import dataclass
from typing import Any

import torch

from paceline.config.training import Machine
from paceline.errors import PacelineError
from paceline.process import usable_cores


@dataclass(frozen=True)
class Placement:
    device: torch.device
    mixed_precision: bool = False

    def autocast(self) -> contextlib.AbstractContextManager[Any]:
        if not self.mixed_precision:
            return contextlib.nullcontext()
        return torch.autocast(self.device.type, dtype=torch.bfloat16)

    def seed(self, seed: int) -> None:
        """Like `torch.manual_seed`, which takes longer than a small model's whole step."""
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        elif self.device.type == "mps":
            torch.mps.manual_seed(seed)

    def describe(self) -> dict[str, Any]:
        """What must stay the same for a resumed run to be bit-identical."""
        cuda = self.device.type == "cuda"
        return {
            "device": torch.cuda.get_device_name(self.device) if cuda else self.device.type,
            "instructions": torch.backends.cpu.get_cpu_capability(),
            "precision": "bfloat16" if self.mixed_precision else "float32",
            "threads": torch.get_num_threads(),
            "torch": str(torch.__version__),
        }


def place(machine: Machine) -> Placement:
    """Set torch up for this machine."""
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    share = max(1, usable_cores() // local_ranks)
    # torchrun sets one thread for each process whatever the cores, so its choice is not a limit.
    launched = "TORCHELASTIC_RUN_ID" in os.environ
    torch.set_num_threads(machine.threads or (share if launched else min(share, torch.get_num_threads())))

    device = _device(machine.device, local_rank)
    has_bfloat16 = False
    if device.type == "cuda":
        torch.cuda.set_device(device)
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(machine.deterministic, warn_only=True)
        torch.backends.cudnn.benchmark = not machine.deterministic
    elif device.type == "mps":
        has_bfloat16 = torch.backends.mps.is_macos_or_newer(14, 0)
    return Placement(device, has_bfloat16 if machine.precision == "auto" else machine.precision == "bfloat16")


def _device(name: str, local_rank: int) -> torch.device:
    gpus, has_mps = torch.cuda.device_count(), torch.backends.mps.is_available()
    if name == "auto":
        name = "cuda" if gpus else "mps" if has_mps and "LOCAL_RANK" not in os.environ else "cpu"
    device = torch.device(f"cuda:{local_rank}" if name == "cuda" else name)
    if (device.type == "cuda" and device.index >= gpus) or (device.type == "mps" and not has_mps):
        raise PacelineError(
            f"machine.device: torch sees no device {device} here (CUDA devices: {gpus}). "
            "Set machine.device=cpu, or use no more processes than there are GPUs."
        )
    return device
