"""Turning a lack of memory into an error that suggests a fix."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterator

from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from paceline.config.training import OptimizerSettings
from paceline.errors import PacelineError

# Only CUDA's caching allocator raises an error of its own type. Metal, cuBLAS, cuDNN and the CPU do not.
_ON_A_GPU = re.compile(r"out of memory|_ALLOC(ATION)?_FAILED")
_ON_THE_CPU = re.compile(r"DefaultCPUAllocator: (can't allocate|not enough) memory")


@contextlib.contextmanager
def explain_out_of_memory(remedy: Callable[[], str | None] = lambda: None) -> Iterator[None]:
    """Turn torch's out-of-memory errors into a `PacelineError`. `remedy` may return more specific advice."""
    try:
        yield
    except RuntimeError as error:
        if _ON_A_GPU.search(str(error)):
            place, default_remedy = "The GPU", "Stop other programs that use it, or set machine.device=cpu."
        elif _ON_THE_CPU.search(str(error)):
            place, default_remedy = "This machine", "Stop other programs, or choose a smaller model."
        else:
            raise
        requested = re.search(r"[Tt]ried to allocate ([\d.]+ \w+)", str(error))
        size = f" when asked for {requested[1]} more" if requested else ""
        raise PacelineError(f"{place} ran out of memory{size}. {remedy() or default_remedy}") from error


BYTES_TO_HOLD = 12
"""The bytes for each parameter: itself, its best copy, and the copy that is being saved."""


@contextlib.contextmanager
def within_memory(memory: float) -> Iterator[None]:
    """Raise an error as soon as the parameters that the block creates would exceed `memory` bytes.

    A parameter is counted when it is registered, at which point it is allocated but not yet written to.
    """
    builder, sizes = threading.get_ident(), dict[int, int]()
    count = 0

    def add(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal count
        if threading.get_ident() == builder and not parameter.is_meta and id(parameter) not in sizes:
            count += sizes.setdefault(id(parameter), parameter.numel())
            _require_memory(count, count * BYTES_TO_HOLD, memory)

    try:
        with register_module_parameter_registration_hook(add):
            yield
    except (RuntimeError, TypeError, OverflowError) as error:
        if not any(word in str(error).lower() for word in ("allocate", "overflow")):
            raise
        raise _too_large_error("one of its layers is", memory) from None


def require_trainable(network: nn.Module, optimizer: OptimizerSettings, memory: float) -> None:
    """Raise an error if training the network would need more than `memory` bytes."""
    # Training adds a gradient, a spare copy, and the optimizer's moments, which are copied to be saved.
    moments = 2 if optimizer.type != "sgd" else int(optimizer.momentum > 0)
    count = sum(p.numel() for p in network.parameters())
    trainable = sum(p.numel() for p in network.parameters() if p.requires_grad)
    _require_memory(count, count * BYTES_TO_HOLD + trainable * (8 + 8 * moments), memory)


def _require_memory(parameters: int, needed: int, memory: float) -> None:
    if needed > memory:
        what = f"{parameters:,} parameters take {needed / 1e9:,.1f} GB to train, which is"
        raise _too_large_error(what, memory)


def _too_large_error(what: str, memory: float) -> PacelineError:
    return PacelineError(
        f"The model is too large: {what} more than the {memory / 1e9:,.1f} GB of memory here. Lower "
        "trunk.hidden, language.model.hidden, or an encoder's width or vocabulary."
    )
