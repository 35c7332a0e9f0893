"""Running out of memory, as an error with a remedy."""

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


def is_exhausted(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and any(p.search(str(error)) for p in (_ON_A_GPU, _ON_THE_CPU))


@contextlib.contextmanager
def explained(remedy: Callable[[], str | None] = lambda: None) -> Iterator[None]:
    """`remedy` may know a better one than to free memory."""
    try:
        yield
    except RuntimeError as error:
        if not is_exhausted(error):
            raise
        if _ON_A_GPU.search(str(error)):
            place, otherwise = "The GPU", "Stop other programs that use it, or set machine.device=cpu."
        else:
            place, otherwise = "This machine", "Stop other programs, or choose a smaller model."
        asked = re.search(r"[Tt]ried to allocate ([\d.]+ \w+)", str(error))
        size = f" when asked for {asked[1]} more" if asked else ""
        raise PacelineError(f"{place} ran out of memory{size}. {remedy() or otherwise}") from error


BYTES_TO_HOLD = 12
"""For each parameter: itself, the best copy, and the one that is being saved."""


def bytes_to_train(optimizer: OptimizerSettings) -> int:
    """With its gradient, a copy to spare, and the optimizer's moments, which are copied to be saved."""
    moments = 2 if optimizer.type != "sgd" else int(optimizer.momentum > 0)
    return BYTES_TO_HOLD + 8 + 8 * moments


@contextlib.contextmanager
def within_memory(memory: float) -> Iterator[None]:
    """A parameter is counted as it is registered, when it has been allocated but not yet written to."""
    builder, sizes = threading.get_ident(), dict[int, int]()
    count = 0

    def add(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal count
        if threading.get_ident() == builder and not parameter.is_meta and id(parameter) not in sizes:
            count += sizes.setdefault(id(parameter), parameter.numel())
            _require(count, count * BYTES_TO_HOLD, memory)

    hook = register_module_parameter_registration_hook(add)
    try:
        yield
    except (RuntimeError, TypeError, OverflowError) as error:
        if not any(word in str(error).lower() for word in ("allocate", "overflow")):
            raise
        raise _too_large("one of its layers is", memory) from None
    finally:
        hook.remove()


def require_trainable(network: nn.Module, optimizer: OptimizerSettings, memory: float) -> None:
    trained = bytes_to_train(optimizer)
    sizes = [(own.numel(), trained if own.requires_grad else BYTES_TO_HOLD) for own in network.parameters()]
    _require(sum(size for size, _ in sizes), sum(size * each for size, each in sizes), memory)


def _require(parameters: int, needed: int, memory: float) -> None:
    if needed > memory:
        raise _too_large(f"{parameters:,} parameters take {needed / 1e9:,.1f} GB to train, which is", memory)


def _too_large(what: str, memory: float) -> PacelineError:
    return PacelineError(
        f"The model is too large: {what} more than the {memory / 1e9:,.1f} GB of memory here. Lower "
        "trunk.hidden, language.model.hidden, or an encoder's width or vocabulary."
    )
