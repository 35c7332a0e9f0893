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


def is_mixed(asked: str, device: torch.device, own_step: bool) -> bool:
    """`asked` is `machine.precision`. With `own_step`, the user wrote the code that would be autocast."""
    has_bfloat16 = device.type != "cuda" or torch.cuda.is_bf16_supported(including_emulation=False)
    if asked == "bfloat16" and not has_bfloat16:
        notices.warn("machine.precision: this GPU has no bfloat16, so the model trains in float32.")
    return has_bfloat16 and (
        asked == "bfloat16" or (asked == "auto" and device.type == "cuda" and not own_step)
    )


@contextlib.contextmanager
def mixed(device: torch.device) -> Iterator[None]:
    """Products in bfloat16. Recurrent layers and losses stay in float32, whoever wrote them."""
    # `nn.LSTM` checks its input's type first, and makes no allowance for Apple's autocast.
    hook = (
        register_module_forward_pre_hook(_widen_for_rnn) if device.type == "mps" else contextlib.nullcontext()
    )
    with hook, torch.autocast(device.type, dtype=torch.bfloat16), _Exceptions(device.type):
        yield


class _Exceptions(TorchFunctionMode):
    def __init__(self, device_type: str) -> None:
        self._device_type = device_type

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function not in _IN_FLOAT32:
            return function(*arguments, **keywords or {})
        arguments, keywords = pytree.map_leaves(_widened, (arguments, keywords or {}))
        with torch.autocast(self._device_type, enabled=False):
            return function(*arguments, **keywords)


class RoundedOnce(TorchFunctionMode):
    """A CPU adds up products in float64, so that a row's result does not depend on its batch's size."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function not in _PRODUCTS or not arguments[0].is_cpu:
            return function(*arguments, **keywords or {})
        return function(*pytree.map_leaves(Tensor.double, arguments), **keywords or {}).float()


def _widen_for_rnn(module: nn.Module, arguments: Any) -> Any:
    return pytree.map_leaves(_widened, arguments) if isinstance(module, nn.RNNBase) else None


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor
