"""The devices of this machine, and whether torch can really compute on them."""

import contextlib
import os
from dataclasses import dataclass, field
from typing import Any

import torch

from paceline.engine import precision
from paceline.errors import PacelineError, pluralize
from paceline.process import local_processes

CPU = torch.device("cpu")


class UnusableDevice(PacelineError):
    """The error for a device that cannot be used. Its message says why."""


@dataclass(frozen=True)
class Placement:
    """The device, precision and number of threads that a model trains with."""

    device: torch.device
    mixed_precision: bool = False
    uses_onednn: bool = False
    """Whether float32 products go through oneDNN."""
    threads: int = field(default_factory=torch.get_num_threads)
    """The number of threads at the start. An ensemble's network gets more later."""

    def autocast(self) -> contextlib.AbstractContextManager[Any]:
        """Return the context for a forward pass."""
        return (
            precision.mixed_precision_mode(self.device) if self.mixed_precision else contextlib.nullcontext()
        )

    def float32(self) -> contextlib.AbstractContextManager[Any]:
        """Return the context that chooses the library of float32 products."""
        return precision.float32_mode(self.uses_onednn)

    def seed(self, seed: int) -> None:
        """Seed this device's generators. `torch.manual_seed` takes longer than a small model's whole step."""
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        elif self.device.type == "mps":
            torch.mps.manual_seed(seed)

    def describe(self) -> dict[str, Any]:
        """Return the properties that must stay the same for a resumed run to be bit-identical."""
        cuda = self.device.type == "cuda"
        return {
            "device": torch.cuda.get_device_name(self.device) if cuda else self.device.type,
            "instructions": torch.backends.cpu.get_cpu_capability(),
            "precision": "bfloat16" if self.mixed_precision else "float32",
            "products": "onednn" if self.uses_onednn else "default",
            "threads": self.threads,
            "torch": str(torch.__version__),
        }


def device_of(model: torch.nn.Module) -> torch.device:
    return next((parameter.device for parameter in model.parameters()), CPU)


def listed_gpu() -> str | None:
    """Return "cuda" or "mps" if torch lists such a GPU. It may not work, but this starts no driver."""
    return "cuda" if torch.cuda.device_count() else "mps" if torch.backends.mps.is_available() else None


def working_gpu() -> torch.device:
    """Return the GPU that `auto` may use, or raise `UnusableDevice`."""
    if (kind := listed_gpu()) is None:
        raise UnusableDevice("torch finds no GPU")
    if kind == "cuda" and not torch.cuda.is_available():
        raise UnusableDevice(
            "torch lists a GPU but cannot start CUDA, which usually means a driver too old for it"
        )
    return _probe_device(kind)


def requested_device(name: str) -> torch.device:
    """Return the device that the user named in `machine.device`, or raise `UnusableDevice`."""
    try:
        return CPU if name == "cpu" else _probe_device(name)
    except UnusableDevice as reason:
        raise UnusableDevice(f"machine.device: {reason}. Fix that, or set machine.device=cpu.") from None


def _probe_device(name: str) -> torch.device:
    """Return the named GPU after running a small kernel on it, or raise `UnusableDevice`."""
    device = _mps_device() if name == "mps" else _cuda_device(name)
    try:  # only a kernel can tell: a virtual Mac lists a GPU that has no memory, and a card may be taken
        (torch.ones(2, device=device) + 1).sum().item()
    except Exception as error:  # torch's errors here have no common base
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise UnusableDevice(f"torch cannot compute on {device} ({cause})") from None
    return device


def _mps_device() -> torch.device:
    if not torch.backends.mps.is_available():
        raise UnusableDevice("torch sees no device mps here")
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise UnusableDevice("mps works for one process only, and there are several")
    return torch.device("mps", 0)


def _cuda_device(name: str) -> torch.device:
    """Return this process's CUDA device, after checking that it exists and that torch supports it."""
    gpus, processes = torch.cuda.device_count(), local_processes()
    if name != "cuda" and processes > 1:
        raise UnusableDevice(
            f"{name} is one card, and {processes} processes need one each. Say cuda, and choose the cards "
            "with CUDA_VISIBLE_DEVICES"
        )
    if 0 < gpus < processes:
        raise UnusableDevice(
            f"{processes} processes need a GPU each, and torch sees {pluralize(gpus, 'GPU')}"
        )
    current = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', current)}" if name == "cuda" else name)
    if device.index >= gpus:
        raise UnusableDevice(f"torch sees no device {device} here (CUDA devices: {gpus})")
    built_for = [int(arch[3:].rstrip("af")) for arch in torch.cuda.get_arch_list() if arch.startswith("sm_")]
    if built_for and torch.cuda.is_available():
        major, minor = torch.cuda.get_device_capability(device)
        if 10 * major + minor < (oldest := min(built_for)):
            raise UnusableDevice(
                f"{torch.cuda.get_device_name(device)} has compute capability {major}.{minor}, and this "
                f"build of torch needs {oldest / 10} or more"
            )
    return device
