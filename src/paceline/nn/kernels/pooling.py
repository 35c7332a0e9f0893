"""The maximum over time of padded states."""

import torch
from torch import Tensor

from paceline.nn.kernels.choice import is_fast

MASKED = -1e4


def plain_max_pool(states: Tensor, real: Tensor) -> Tensor:
    return _masked(states, real).amax(0)


def max_pool(states: Tensor, real: Tensor) -> Tensor:
    """`states` is [time, rows, width], and `real` [time, rows] is false at padding."""
    if not is_fast(states) or not torch.is_grad_enabled():
        return plain_max_pool(states, real)
    # The image kernel is vectorised across channels, where `max(0)` finds its indices one at a time.
    as_image = _masked(states, real)[None].permute(0, 3, 1, 2)
    return torch.max_pool2d(as_image, (len(states), 1))[0, :, 0].T


def _masked(states: Tensor, real: Tensor) -> Tensor:
    return states + torch.where(real, 0.0, MASKED)[..., None].to(states.dtype)
