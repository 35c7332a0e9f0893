"""Choosing the device, the precision and the number of threads that a run trains with."""

import contextlib
import functools

import torch
from torch import nn

from paceline import notices
from paceline.config.training import Machine
from paceline.engine import devices, memory, precision, torch_globals
from paceline.engine.devices import CPU, Placement, UnusableDevice
from paceline.engine.flops import has_large_products, is_tiny, useful_threads
from paceline.engine.ranks import Ranks
from paceline.engine.task import Batches
from paceline.process import local_processes, usable_cores


class Hardware(contextlib.ExitStack):
    """Configures torch until the end of the block. `auto` starts a GPU only once there is work for it."""

    def __init__(self, machine: Machine, ranks: Ranks | None = None) -> None:
        super().__init__()
        self._machine, self._ranks = machine, ranks or Ranks()

    def __enter__(self) -> "Hardware":
        if self._machine.device != "auto" and (error := self._find_unusable()):
            raise error
        self.enter_context(torch_globals.random_state())
        self._useful_threads = torch_globals.thread_count(self._machine.threads)
        self.enter_context(torch_globals.threads(self._useful_threads))
        self.enter_context(memory.explain_out_of_memory())
        return self

    def reserve_cores(self, cores: int) -> None:
        """Leave `cores` free for other work by using fewer threads, unless the user set their number."""
        free = max(1, (usable_cores() - cores) // local_processes())
        self.enter_context(torch_globals.threads(self._machine.threads or min(free, self._useful_threads)))

    def for_heavy_work(self) -> torch.device:
        """Return the best device, for work that is known to gain from a GPU. A rank may call this alone."""
        return CPU if isinstance(self._best_device, UnusableDevice) else self._activate(self._best_device)

    def place(self, model: nn.Module, batches: Batches, has_custom_step: bool = False) -> Placement:
        """Choose the device, precision and threads for training a model. Every rank must call this."""
        if self._machine.device == "auto":
            device, reason = self._choose_device(model, batches)
            # A GPU that ought to have worked may be a fault of the machine's.
            is_fault = isinstance(reason, UnusableDevice) and devices.listed_gpu()
            notify = notices.warn if is_fault else notices.inform
            notify(f"Training on {device}: {reason} (machine.device).")
        else:
            device = self.for_heavy_work()
            if problem := _find_incompatibility(device, model):
                raise UnusableDevice(
                    f"machine.device: {problem}. Call .float() on it, or set machine.device=cpu."
                )
        if device == CPU and not (self._machine.threads or has_custom_step):
            self._useful_threads = useful_threads(model, batches, self._useful_threads)
            self.enter_context(torch_globals.threads(min(self._useful_threads, torch.get_num_threads())))
        is_large = functools.partial(has_large_products, model, batches)
        choice = precision.choose_for_training(self._machine.precision, device, has_custom_step, is_large)
        return Placement(device, *choice)

    def _choose_device(self, model: nn.Module, batches: Batches) -> tuple[torch.device, str | UnusableDevice]:
        """Return the device that `auto` selects, and the reason."""
        if (present := devices.device_of(model)).type in ("cuda", "mps") and self._ranks.count == 1:
            return self._activate(present), "the model is there already"
        if any(self._ranks.gather(present == CPU and devices.listed_gpu() and is_tiny(model, batches))):
            return CPU, "a step of this model is too small to gain from a GPU"
        if problem := self._find_unusable() or _find_incompatibility(self._best_device, model):
            return CPU, problem
        return self.for_heavy_work(), "it works, and a step of this model is large enough to gain from it"

    @functools.cached_property
    def _best_device(self) -> torch.device | UnusableDevice:
        """Return the requested device, a working GPU for "auto", or the reason why it cannot be used."""
        name = self._machine.device
        try:
            return devices.working_gpu() if name == "auto" else devices.requested_device(name)
        except UnusableDevice as reason:
            return reason

    def _find_unusable(self) -> UnusableDevice | None:
        """Return the error of the first rank that has no usable device, if there is one."""
        return next((d for d in self._ranks.gather(self._best_device) if isinstance(d, UnusableDevice)), None)

    def _activate(self, device: torch.device) -> torch.device:
        """Apply torch's global settings for the device until this context exits, and return the device."""
        self.enter_context(torch_globals.gpu(device, self._machine.deterministic))
        return device


def _find_incompatibility(device: torch.device | UnusableDevice, model: nn.Module) -> str | None:
    """Return the reason why the model cannot run on the device, if there is one."""
    tensors = [*model.parameters(), *model.buffers()]
    if getattr(device, "type", None) == "mps" and any(tensor.dtype == torch.float64 for tensor in tensors):
        return "the model holds float64, which mps does not have"
    return None
