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
    if slopes.device.type != "cpu" or slopes.shape[1] < MIN_LOOKUP_BINS:
        return plain_piecewise(ranks, slopes)
    return _PiecewiseLookup.apply(ranks, slopes) if can_use_kernel(slopes) else _look_up(ranks, slopes)[0]


def _look_up(ranks: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Look up the function's value at the end of each rank's bin, then step back along the bin's slope.

    Return the values, and for each its row in the table of slopes and its offset from the end of its bin.
    """
    features, bins, width = map(int, slopes.shape)
    position = ranks * bins
    bin_ids = position.long().clamp(0, bins - 1)
    offset = (position - bin_ids - 1).reshape(-1, 1)
    indices = (bin_ids + torch.arange(0, features * bins, bins)[:, None]).flatten()
    end_values = slopes.cumsum(1)
    end_values = end_values - 0.5 * end_values[:, -1:]
    values = end_values.view(-1, width).index_select(0, indices)
    values = values.addcmul_(slopes.reshape(-1, width).index_select(0, indices), offset)
    return values.view(features, -1, width), indices, offset


class _PiecewiseLookup(torch.autograd.Function):
    """The look-up, with a gradient that is summed bin by bin."""

    @staticmethod
    def forward(ctx: Any, ranks: Tensor, slopes: Tensor) -> Tensor:
        values, *ctx.entries = _look_up(ranks, slopes)
        ctx.shape = slopes.shape
        return values

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        (indices, offset), (features, bins, width) = ctx.entries, ctx.shape
        gradient = gradient.reshape(-1, width)
        by_bin = gradient.new_zeros(features * bins, width).index_add_(0, indices, gradient)
        cumulative = by_bin.view(ctx.shape).cumsum(1)
        within_bin = by_bin.index_add_(0, indices, gradient * offset).view(ctx.shape)
        return None, within_bin - cumulative + 0.5 * cumulative[:, -1:]
