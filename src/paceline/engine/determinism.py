"""Training steps that repeat exactly on CUDA."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from paceline import notices

T = TypeVar("T")

_WARN_ONLY = 1
_NO_KERNEL = " does not have a deterministic implementation"


class Determinism:
    """Runs training steps in torch's strict mode, where `machine.deterministic` has set the warn-only one.

    Fused attention takes its deterministic backward pass only in the strict mode. That mode refuses the few
    operations without such a kernel, so a model that has one goes on in the warn-only mode, with plain
    attention.
    """

    def __init__(self, device: torch.device) -> None:
        self._is_cuda, self._is_strict = device.type == "cuda", True

    def run(self, step: Callable[[], T], undo: Callable[[], None]) -> T:
        """Return the result of `step`. If the strict mode refuses it, call `undo` and run it again."""
        if not self._is_cuda or torch.get_deterministic_debug_mode() != _WARN_ONLY:
            return step()
        if self._is_strict:
            torch.set_deterministic_debug_mode("error")
            try:
                return step()
            except RuntimeError as error:
                operation, found, _ = str(error).partition(_NO_KERNEL)
                if not found:
                    raise
            finally:
                torch.set_deterministic_debug_mode("warn")
            self._is_strict = False
            notices.warn(
                f"torch has no deterministic CUDA kernel for {operation}, so this run may not repeat "
                "exactly. machine.deterministic=false trains it faster."
            )
            undo()
        with sdpa_kernel(SDPBackend.MATH):
            return step()
