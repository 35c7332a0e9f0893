"""Batched products onto a few outputs, which BLAS does twice as fast with the short side first."""

from typing import Any

import torch
from torch import Tensor

from paceline.nn.kernels.choice import is_fast


def plain_few_outputs(x: Tensor, weights: Tensor) -> Tensor:
    return x @ weights.transpose(1, 2)


def few_outputs(x: Tensor, weights: Tensor) -> Tensor:
    """`x` is [members, rows, width] and `weights` is [members, outputs, width]."""
    if not is_fast(x) or torch.is_autocast_enabled("cpu") or not torch.is_grad_enabled():
        return plain_few_outputs(x, weights)
    return _ShortFirst.apply(x, weights)


class _ShortFirst(torch.autograd.Function):
    """Autograd alone would give the gradient of `x` transposed."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(x, weights)
        return torch.bmm(weights, x.mT).mT.contiguous()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, weights = ctx.saved_tensors
        to_x = gradient * weights if weights.shape[1] == 1 else torch.bmm(gradient, weights)
        return to_x, torch.bmm(gradient.mT, x)
