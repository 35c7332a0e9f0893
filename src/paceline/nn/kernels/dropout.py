"""Dropout that takes four mask entries from each 64-bit random number, since torch's is slow on a CPU."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paceline.nn.kernels.choice import can_use_kernel

_LEVELS = 1 << 16


def keep_mask(shape: Sequence[int], rate: float, like: Tensor) -> Tensor:
    """Return a dropout mask: 0 with probability `rate`, and otherwise the value that makes the mean 1."""
    if not can_use_kernel(like):
        return like.new_empty(tuple(shape)).bernoulli_(1 - rate).div_(1 - rate)
    kept = _draw_int16(shape).ge_(_count_dropped_levels(rate) - _LEVELS // 2)
    return kept.mul_(_compute_keep_scale(rate)).to(like.dtype)


def dropout(x: Tensor, rate: float, training: bool, locked: bool = False) -> Tensor:
    """Apply dropout. With `locked`, all time steps (the first axis) share one mask."""
    if not training or not rate:
        return x
    return x * keep_mask((1, *x.shape[1:]) if locked else x.shape, rate, x)


def plain_linear_relu_dropout(layer: nn.Linear, x: Tensor, rate: float) -> Tensor:
    """Compute `linear_relu_dropout` with standard torch operations."""
    return dropout(layer(x).relu_(), rate, layer.training)


def linear_relu_dropout(layer: nn.Linear, x: Tensor, rate: float) -> Tensor:
    """Apply a linear layer, ReLU and dropout.

    Dropout's scale is folded into the weights, so the rest takes one pass forward and one backward.
    """
    if not (can_use_kernel(x) and layer.training and rate):
        return plain_linear_relu_dropout(layer, x, rate)
    scale = _compute_keep_scale(rate)
    activations = F.linear(x.flatten(0, -2), layer.weight * scale, layer.bias * scale)
    return _ReluDropout.apply(activations, rate).view(*x.shape[:-1], -1)


class _ReluDropout(torch.autograd.Function):
    """Applies ReLU and dropout in place. ReLU's gradient kernel does the thresholding for dropout too."""

    @staticmethod
    def forward(ctx: Any, activations: Tensor, rate: float) -> Tensor:
        highest_dropped = _count_dropped_levels(rate) - _LEVELS // 2 - 1
        torch.ops.aten.threshold_backward(
            activations, _draw_int16(activations.shape), highest_dropped, grad_input=activations
        )
        ctx.mark_dirty(activations.relu_())
        ctx.save_for_backward(activations)
        return activations

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return torch.ops.aten.threshold_backward(gradient, ctx.saved_tensors[0], 0), None


def _draw_int16(shape: Sequence[int]) -> Tensor:
    """Return uniform 16-bit signed integers as floats. Resumed runs depend on this exact random sequence."""
    count = math.prod(shape)
    bits = torch.empty((count + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    return bits.view(torch.int16)[:count].view(tuple(shape)).float()


def _count_dropped_levels(rate: float) -> int:
    """Return how many of the possible 16-bit values mean that an entry is dropped."""
    return min(round(rate * _LEVELS), _LEVELS - 1)


def _compute_keep_scale(rate: float) -> float:
    """Return the factor for kept entries that preserves the mean."""
    return _LEVELS / (_LEVELS - _count_dropped_levels(rate))
