"""The one place that chooses the arithmetic of matrix products: their precision and their library.

A choice follows from the instruction set and from a count of operations, never from a timing, so runs repeat.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode

from paceline import notices
from paceline.engine import cpu_kernels, pytree, torch_globals

# Under autocast, cuDNN runs these in float16 whatever was asked for, Metal casts none of their arguments, and
# a processor with only AVX2 has no kernel for them.
_RECURRENT = {
    getattr(torch, kind + form) for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu") for form in ("", "_cell")
}
# A sum of many losses needs more than 8 bits, and autocast's own list of them differs between devices.
_LOSSES = {getattr(F, name) for name in dir(F) if name.endswith("_loss") or "cross_entropy" in name}
_IN_FLOAT32 = {*_RECURRENT, *_LOSSES, F.kl_div}

MIN_BFLOAT16_LSTM = 128
"""In an LSTM with fewer hidden units, the gates take longer than the products, and the casts do not pay."""
MIN_ONEDNN_PRODUCT = 2_000_000
"""With fewer multiplications, a call to oneDNN costs more than it saves."""


@dataclass(frozen=True)
class Processor:
    """The ways in which a CPU multiplies matrices faster than torch does by default."""

    bfloat16: bool = False
    onednn: bool = False
    """Whether oneDNN's float32 product beats that of MKL, which leaves AVX-512 unused on AMD."""
    int8_weight_limit: int = 0
    """The largest int8 weight that is safe, or 0 if int8 is no faster. Without VNNI, sums have 16 bits."""

    @staticmethod
    def of(instructions: Mapping[str, Any]) -> "Processor":
        """Describe a CPU from the instruction sets that `torch.cpu.get_capabilities` lists."""
        has = {name for name, value in instructions.items() if value is True}
        is_amd = "sse4a" in has
        return Processor(
            # Without AMX, Intel's bfloat16 instructions do no more in a cycle than its float32 ones.
            bfloat16="amx_bf16" in has or (is_amd and "avx512_bf16" in has),
            onednn=is_amd and "avx512_f" in has and "amx_bf16" not in has,
            int8_weight_limit=127 if has & {"avx512_vnni", "avx_vnni"} else 63 if "avx2" in has else 0,
        )


@functools.cache
def processor() -> Processor:
    """Return this CPU's fast products, as far as this build of torch can use them."""
    if not torch.backends.mkldnn.is_available():
        return Processor()
    found = Processor.of(torch.cpu.get_capabilities())
    return replace(
        found,
        bfloat16=found.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported(),
        onednn=found.onednn and torch.backends.mkl.is_available(),
    )


def choose_for_training(
    requested: str, device: torch.device, has_custom_step: bool, is_large: Callable[[], bool]
) -> tuple[bool, bool]:
    """Return whether to train in mixed precision, and whether float32 products go through oneDNN.

    `requested` is `machine.precision`, whose `auto` leaves a step that the user wrote as it is. `is_large`
    says whether the model's products are worth a cast, and is called only if the answer matters.
    """
    if device.type == "cpu":
        cpu = processor()
        gains = (cpu.bfloat16 or cpu.onednn) and not has_custom_step and is_large()
        is_mixed = requested == "bfloat16" or (requested == "auto" and gains and cpu.bfloat16)
        return is_mixed, gains and cpu.onednn
    has_bfloat16 = gpu_has_bfloat16(device)
    if requested == "bfloat16" and not has_bfloat16:
        notices.warn("machine.precision: this GPU has no bfloat16, so the model trains in float32.")
    is_default = requested == "auto" and device.type == "cuda" and not has_custom_step
    return has_bfloat16 and (requested == "bfloat16" or is_default), False


def gpu_has_bfloat16(device: torch.device) -> bool:
    return device.type != "cuda" or torch.cuda.is_bf16_supported(including_emulation=False)


def list_feature_precisions(device: torch.device) -> list[str]:
    """Return the precisions in which a frozen encoder may read the training rows, the fastest first."""
    offered = {"int8": processor().int8_weight_limit, "bfloat16": processor().bfloat16}
    return [name for name, is_fast in offered.items() if is_fast and device.type == "cpu"]


def float32_mode(uses_onednn: bool | None = None) -> contextlib.AbstractContextManager[Any]:
    """Return a context in which a CPU's float32 products take the faster library, or the given one."""
    uses_onednn = processor().onednn if uses_onednn is None else uses_onednn
    return torch_globals.onednn_products() if uses_onednn else contextlib.nullcontext()


def float32_mode_for(matrices: Tensor) -> contextlib.AbstractContextManager[Any]:
    """Return the faster context for multiplying a stack of float32 matrices by their own transposes."""
    is_large = matrices.numel() * min(matrices.shape[1:]) >= MIN_ONEDNN_PRODUCT
    return float32_mode(is_large and processor().onednn)


@contextlib.contextmanager
def mixed_precision_mode(device: torch.device) -> Iterator[None]:
    """Autocast to bfloat16, but keep losses and most recurrent layers in float32, even in a user's code."""
    # `nn.LSTM` checks its input's type first, and makes no allowance for Apple's autocast.
    is_mps = device.type == "mps"
    hook = register_module_forward_pre_hook(_cast_rnn_inputs) if is_mps else contextlib.nullcontext()
    with hook, torch.autocast(device.type, dtype=torch.bfloat16), _AutocastOverrides(device.type):
        yield


class _AutocastOverrides(TorchFunctionMode):
    """Runs losses and recurrent layers in float32, but for a suitable CPU's wide LSTMs and faster kernels."""

    def __init__(self, device_type: str) -> None:
        self._device_type = device_type

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if self._device_type == "cpu" and arguments and processor().bfloat16:
            function = cpu_kernels.REPLACEMENTS.get(function, function)
        if function not in _IN_FLOAT32:
            return function(*arguments, **keywords or {})
        in_bfloat16 = function is torch.lstm and self._device_type == "cpu" and _suits_bfloat16(arguments[1])
        cast = Tensor.bfloat16 if in_bfloat16 else _to_float32
        arguments, keywords = pytree.map_leaves(cast, (arguments, keywords or {}))
        with torch.autocast(self._device_type, enabled=False):
            result = function(*arguments, **keywords)
        return pytree.map_leaves(_to_float32, result)


def _suits_bfloat16(state: Any) -> bool:
    """Return whether an LSTM with this initial state gains. A packed one has its batch sizes there."""
    return processor().bfloat16 and not isinstance(state, Tensor) and state[0].shape[-1] >= MIN_BFLOAT16_LSTM


def _cast_rnn_inputs(module: nn.Module, arguments: Any) -> Any:
    """Cast an RNN module's bfloat16 inputs to float32, as a forward pre-hook."""
    return pytree.map_leaves(_to_float32, arguments) if isinstance(module, nn.RNNBase) else None


def _to_float32(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor
