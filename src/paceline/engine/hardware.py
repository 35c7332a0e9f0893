"""Where a run trains: the device, the precision and the threads."""

import contextlib
import functools

import torch
from torch import nn

from paceline import notices
from paceline.config.training import Machine
from paceline.engine import devices, memory, precision, torch_globals
from paceline.engine.devices import CPU, Placement, Unusable
from paceline.engine.flops import is_tiny, useful_threads
from paceline.engine.ranks import Ranks
from paceline.engine.task import Batches
from paceline.process import local_processes, usable_cores


class Hardware(contextlib.ExitStack):
    """Sets torch up until the end of the block. `auto` starts a GPU only once there is work for it."""

    def __init__(self, machine: Machine, ranks: Ranks | None = None) -> None:
        super().__init__()
        self._machine, self._ranks = machine, ranks or Ranks()

    def __enter__(self) -> "Hardware":
        if self._machine.device != "auto" and isinstance(found := self._agreed(self._strongest), Unusable):
            raise found
        self.enter_context(torch_globals.random_state())
        self._useful = torch_globals.thread_count(self._machine.threads)
        self.enter_context(torch_globals.threads(self._useful))
        self.enter_context(memory.explained())
        return self

    def leave(self, cores: int) -> None:
        """Use fewer threads, unless their number is stated, so that other work has some cores."""
        free = max(1, (usable_cores() - cores) // local_processes())
        self.enter_context(torch_globals.threads(self._machine.threads or min(free, self._useful)))

    def wants_more(self) -> bool:
        """Whether the cores that were left would be of use."""
        return torch.get_num_threads() < self._useful

    def for_heavy_work(self) -> torch.device:
        """For what is known to pay on a GPU. A rank may ask alone."""
        return CPU if isinstance(self._strongest, Unusable) else self._taken(self._strongest)

    def place(self, model: nn.Module, batches: Batches, own_step: bool = False) -> Placement:
        """Where a model is to train. Every rank must ask."""
        if self._machine.device == "auto":
            device, reason = self._choose(model, batches)
            # A GPU that ought to have worked may be a fault of the machine's.
            say = notices.warn if isinstance(reason, Unusable) and devices.listed_gpu() else notices.inform
            say(f"Training on {device}: {reason} (machine.device).")
        else:
            device = self.for_heavy_work()
            if lack := _lack(device, model):
                raise Unusable(f"machine.device: {lack}. Call .float() on it, or set machine.device=cpu.")
        if device == CPU and not (self._machine.threads or own_step):
            self._useful = useful_threads(model, batches, self._useful)
            self.enter_context(torch_globals.threads(min(self._useful, torch.get_num_threads())))
        return Placement(device, precision.is_mixed(self._machine.precision, device, own_step))

    def _choose(self, model: nn.Module, batches: Batches) -> tuple[torch.device, str | Unusable]:
        if (present := devices.device_of(model)).type in ("cuda", "mps") and self._ranks.count == 1:
            return self._taken(present), "the model is there already"
        if any(self._ranks.gather(present == CPU and devices.listed_gpu() and is_tiny(model, batches))):
            return CPU, "a step of this model is too small to gain from a GPU"
        if isinstance(found := self._agreed(self._strongest), Unusable):
            return CPU, found
        if lack := _lack(found, model):
            return CPU, lack
        return self._taken(found), "it works, and a step of this model is large enough to gain from it"

    @functools.cached_property
    def _strongest(self) -> torch.device | Unusable:
        name = self._machine.device
        try:
            return devices.working_gpu() if name == "auto" else devices.stated_device(name)
        except Unusable as reason:
            return reason

    def _agreed(self, own: torch.device | Unusable) -> torch.device | Unusable:
        """If one rank has no device, none has."""
        return next((found for found in self._ranks.gather(own) if isinstance(found, Unusable)), own)

    def _taken(self, device: torch.device) -> torch.device:
        self.enter_context(torch_globals.gpu(device, self._machine.deterministic))
        return device


def _lack(device: torch.device, model: nn.Module) -> str | None:
    tensors = [*model.parameters(), *model.buffers()]
    if device.type == "mps" and any(tensor.dtype == torch.float64 for tensor in tensors):
        return "the model holds float64, which mps does not have"
    return None
