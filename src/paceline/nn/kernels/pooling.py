"""Max pooling over time for padded sequences."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from paceline.nn.kernels.choice import can_use_kernel

MASKED = -1e4


def plain_max_pool(states: Tensor, mask: Tensor) -> Tensor:
    """Compute `max_pool` with standard torch operations."""
    return _mask_padding(states, mask).amax(0)


def max_pool(states: Tensor, mask: Tensor) -> Tensor:
    """Return the maximum over time of `states` [time, rows, width]. `mask` is false at padding."""
    if not can_use_kernel(states) or not torch.is_grad_enabled():
        return plain_max_pool(states, mask)
    return _MaxOverTime.apply(_mask_padding(states, mask))


class _MaxOverTime(torch.autograd.Function):
    """Takes the maximum over time, and sends the gradient only to the step that had it."""

    @staticmethod
    def forward(ctx: Any, states: Tensor) -> Tensor:
        # The image kernel is vectorised across channels, where `max(0)` finds its indices one at a time.
        as_image = states.reshape(1, len(states), 1, -1).permute(0, 3, 1, 2)
        maxima, argmax = F.max_pool2d(as_image, (len(states), 1), return_indices=True)
        ctx.times, ctx.shape = argmax.view(1, *states.shape[1:]), states.shape
        return maxima.view(states.shape[1:])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient.new_zeros(ctx.shape).scatter_(0, ctx.times, gradient[None])


def _mask_padding(states: Tensor, mask: Tensor) -> Tensor:
    return states + torch.where(mask, 0.0, MASKED)[..., None].to(states.dtype)
