"""The maximum over time of padded states."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from paceline.nn.kernels.choice import is_fast

MASKED = -1e4


def plain_max_pool(states: Tensor, real: Tensor) -> Tensor:
    return _masked(states, real).amax(0)


def max_pool(states: Tensor, real: Tensor) -> Tensor:
    """`states` is [time, rows, width], and `real` [time, rows] is false at padding."""
    if not is_fast(states) or not torch.is_grad_enabled():
        return plain_max_pool(states, real)
    return _Highest.apply(_masked(states, real))


class _Highest(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor) -> Tensor:
        # The image kernel is vectorised across channels, where `max(0)` finds its indices one at a time.
        as_image = states.reshape(1, len(states), 1, -1).permute(0, 3, 1, 2)
        highest, times = F.max_pool2d(as_image, (len(states), 1), return_indices=True)
        ctx.times, ctx.shape = times.view(1, *states.shape[1:]), states.shape
        return highest.view(states.shape[1:])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient.new_zeros(ctx.shape).scatter_(0, ctx.times, gradient[None])


def _masked(states: Tensor, real: Tensor) -> Tensor:
    return states + torch.where(real, 0.0, MASKED)[..., None].to(states.dtype)
