"""Dropout that draws four decisions from each random word, since torch's own is slow on a CPU."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paceline.nn.kernels.choice import is_fast

_LEVELS = 1 << 16


def plain_keep_mask(shape: Sequence[int], share: float, like: Tensor) -> Tensor:
    return like.new_empty(tuple(shape)).bernoulli_(1 - share).div_(1 - share)


def keep_mask(shape: Sequence[int], share: float, like: Tensor) -> Tensor:
    """Zeros for about `share` of the places, and elsewhere the value that makes the mean 1."""
    if not is_fast(like):
        return plain_keep_mask(shape, share, like)
    return _draws(shape).ge_(_dropped(share) - _LEVELS // 2).mul_(_scale(share)).to(like.dtype)


def dropout(x: Tensor, share: float, training: bool, locked: bool = False) -> Tensor:
    """With `locked`, one mask serves the whole first axis, which is time."""
    if not training or not share:
        return x
    return x * keep_mask((1, *x.shape[1:]) if locked else x.shape, share, x)


def plain_rectified(layer: nn.Linear, x: Tensor, share: float) -> Tensor:
    return dropout(layer(x).relu_(), share, layer.training)


def rectified(layer: nn.Linear, x: Tensor, share: float) -> Tensor:
    """A layer, ReLU and dropout. The weights take dropout's scale, so the rest is one pass each way."""
    if not (is_fast(x) and layer.training and share):
        return plain_rectified(layer, x, share)
    sums = F.linear(x.flatten(0, -2), layer.weight * _scale(share), layer.bias * _scale(share))
    return _Rectified.apply(sums, share).view(*x.shape[:-1], -1)


class _Rectified(torch.autograd.Function):
    """ReLU's gradient kernel zeroes one tensor where another is low, which is what dropout does too."""

    @staticmethod
    def forward(ctx: Any, sums: Tensor, share: float) -> Tensor:
        highest_dropped = _dropped(share) - _LEVELS // 2 - 1
        torch.ops.aten.threshold_backward(sums, _draws(sums.shape), highest_dropped, grad_input=sums)
        ctx.mark_dirty(sums.relu_())
        ctx.save_for_backward(sums)
        return sums

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return torch.ops.aten.threshold_backward(gradient, ctx.saved_tensors[0], 0), None


def _draws(shape: Sequence[int]) -> Tensor:
    """Whole numbers round zero. A stored run resumes along these very draws, so they cannot change."""
    count = math.prod(shape)
    words = torch.empty((count + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    return words.view(torch.int16)[:count].view(tuple(shape)).float()


def _dropped(share: float) -> int:
    return min(round(share * _LEVELS), _LEVELS - 1)


def _scale(share: float) -> float:
    return _LEVELS / (_LEVELS - _dropped(share))
