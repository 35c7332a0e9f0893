"""The one choice between a kernel and its plain twin."""

import torch
from torch import Tensor


def is_fast(like: Tensor) -> bool:
    """Torch's own operations are better on an accelerator, and are the only ones that an export can trace."""
    return like.device.type == "cpu" and not torch.jit.is_tracing()
