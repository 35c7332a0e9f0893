"""Piecewise-linear embeddings of numbers, looked up in cumulative sums instead of multiplied out."""

from typing import Any

import torch
from torch import Tensor

from paceline.nn.kernels.choice import can_use_kernel

MIN_LOOKUP_BINS = 20
"""With fewer bins than this, the dense product is faster."""


def plain_piecewise(ranks: Tensor, slopes: Tensor) -> Tensor:
    """Compute `piecewise` as a dense matrix product."""
    bins = slopes.shape[1]
    starts = torch.arange(bins, dtype=ranks.dtype, device=ranks.device)
    return ((ranks[..., None] * bins - starts).clamp(0, 1) - 0.5) @ slopes


def piecewise(ranks: Tensor, slopes: Tensor) -> Tensor:
    """Evaluate each feature's piecewise-linear function, and return [features, rows, width].

    `ranks` is [features, rows], from 0 to 1, and `slopes` is [features, bins, width].
    """
    if not can_use_kernel(slopes) or slopes.shape[1] < MIN_LOOKUP_BINS:
        return plain_piecewise(ranks, slopes)
    return _PiecewiseLookup.apply(ranks, slopes)


class _PiecewiseLookup(torch.autograd.Function):
    """Looks up the function's value at the end of each rank's bin, then steps back along the bin's slope."""

    @staticmethod
    def forward(ctx: Any, ranks: Tensor, slopes: Tensor) -> Tensor:
        features, bins, width = ctx.shape = slopes.shape
        position = ranks * bins
        bin_ids = position.long().clamp_(0, bins - 1)
        offset = (position - bin_ids).sub_(1).reshape(-1, 1)  # from the end of its bin, so at most 0
        indices = (bin_ids + torch.arange(0, features * bins, bins)[:, None]).flatten()
        ctx.entries = indices, offset
        end_values = slopes.cumsum(1)
        end_values = end_values - 0.5 * end_values[:, -1:]
        values = end_values.view(-1, width).index_select(0, indices)
        return values.addcmul_(slopes.reshape(-1, width).index_select(0, indices), offset).view(
            features, -1, width
        )

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        (indices, offset), (features, bins, width) = ctx.entries, ctx.shape
        gradient = gradient.reshape(-1, width)
        by_bin = gradient.new_zeros(features * bins, width).index_add_(0, indices, gradient)
        cumulative = by_bin.view(ctx.shape).cumsum(1)
        within_bin = by_bin.index_add_(0, indices, gradient * offset).view(ctx.shape)
        return None, within_bin - cumulative + 0.5 * cumulative[:, -1:]
