"""A batched matrix product with few outputs, which BLAS runs twice as fast with the short side first."""

from typing import Any

import torch
from torch import Tensor

from paceline.nn.kernels.choice import can_use_kernel


def plain_few_outputs(x: Tensor, weights: Tensor) -> Tensor:
    """Compute `few_outputs` with standard torch operations."""
    return x @ weights.transpose(1, 2)


def few_outputs(x: Tensor, weights: Tensor) -> Tensor:
    """Multiply `x` [submodels, rows, width] by the transpose of `weights` [submodels, outputs, width]."""
    if not can_use_kernel(x) or torch.is_autocast_enabled("cpu") or not torch.is_grad_enabled():
        return plain_few_outputs(x, weights)
    return _WeightsFirstMatmul.apply(x, weights)


class _WeightsFirstMatmul(torch.autograd.Function):
    """Multiplies with the weights on the left. Autograd alone would give `x` a transposed gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(x, weights)
        return torch.bmm(weights, x.mT).mT.contiguous()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, weights = ctx.saved_tensors
        grad_x = gradient * weights if weights.shape[1] == 1 else torch.bmm(gradient, weights)
        return grad_x, torch.bmm(gradient.mT, x)
