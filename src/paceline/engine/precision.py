"""The one place that decides what is computed in half or in double precision."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode

from paceline import notices
from paceline.engine import pytree

# Under autocast, cuDNN runs these in float16 whatever was asked for, Metal casts none of their arguments, and
# a processor with only AVX2 has no kernel for them.
_RECURRENT = {
    getattr(torch, kind + form) for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu") for form in ("", "_cell")
}
# A sum of many losses needs more than 8 bits, and autocast's own list of them differs between devices.
_LOSSES = {getattr(F, name) for name in dir(F) if name.endswith("_loss") or "cross_entropy" in name}
_IN_FLOAT32 = {*_RECURRENT, *_LOSSES, F.kl_div}
_PRODUCTS = {F.linear, Tensor.matmul}


def is_mixed(requested: str, device: torch.device, has_custom_step: bool) -> bool:
    """Return whether to train in mixed precision, given the `machine.precision` that was `requested`.

    `auto` does not autocast a step that the user wrote.
    """
    has_bfloat16 = device.type != "cuda" or torch.cuda.is_bf16_supported(including_emulation=False)
    if requested == "bfloat16" and not has_bfloat16:
        notices.warn("machine.precision: this GPU has no bfloat16, so the model trains in float32.")
    return has_bfloat16 and (
        requested == "bfloat16" or (requested == "auto" and device.type == "cuda" and not has_custom_step)
    )


@contextlib.contextmanager
def mixed_precision_mode(device: torch.device) -> Iterator[None]:
    """Autocast to bfloat16, but keep recurrent layers and losses in float32, even in a user's code."""
    # `nn.LSTM` checks its input's type first, and makes no allowance for Apple's autocast.
    is_mps = device.type == "mps"
    hook = register_module_forward_pre_hook(_cast_rnn_inputs) if is_mps else contextlib.nullcontext()
    with hook, torch.autocast(device.type, dtype=torch.bfloat16), _Float32Overrides(device.type):
        yield


class _Float32Overrides(TorchFunctionMode):
    """Runs recurrent layers and losses in float32 under autocast."""

    def __init__(self, device_type: str) -> None:
        self._device_type = device_type

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function not in _IN_FLOAT32:
            return function(*arguments, **keywords or {})
        arguments, keywords = pytree.map_leaves(_to_float32, (arguments, keywords or {}))
        with torch.autocast(self._device_type, enabled=False):
            return function(*arguments, **keywords)


class Float64Matmul(TorchFunctionMode):
    """Computes matrix products on a CPU in float64, so that a row's result does not depend on batch size."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function not in _PRODUCTS or not arguments[0].is_cpu:
            return function(*arguments, **keywords or {})
        return function(*pytree.map_leaves(Tensor.double, arguments), **keywords or {}).float()


def _cast_rnn_inputs(module: nn.Module, arguments: Any) -> Any:
    """Cast an RNN module's bfloat16 inputs to float32, as a forward pre-hook."""
    return pytree.map_leaves(_to_float32, arguments) if isinstance(module, nn.RNNBase) else None


def _to_float32(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor
