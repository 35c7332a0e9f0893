"""The choice between a custom kernel and its reference implementation."""

import torch
from torch import Tensor


def can_use_kernel(tensor: Tensor) -> bool:
    """Return whether to use the custom CPU kernels for this tensor.

    Torch's own operations are faster on an accelerator, and are the only ones that an export can trace.
    """
    return tensor.device.type == "cpu" and not torch.jit.is_tracing()
