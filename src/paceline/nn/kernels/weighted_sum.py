"""A weighted sum of a table's rows, whose gradient touches only the rows in use."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from paceline.nn.kernels.choice import is_fast


def plain_weighted_sum(table: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    return torch.bmm(weights[:, None], F.embedding(ids, table))[:, 0]


def weighted_sum(table: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    """`ids` and `weights` are [rows, entries], and padding has a weight of 0."""
    if not is_fast(table):
        return plain_weighted_sum(table, ids, weights)
    return _SparseSum.apply(table, ids, weights)


class _SparseSum(torch.autograd.Function):
    """The gradient is the same kind of sum with the roles of rows and n-grams swapped."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        places = weights.flatten().nonzero()[:, 0]
        rows = places // ids.shape[1]
        used, weights = ids.flatten().index_select(0, places), weights.flatten().index_select(0, places)
        ctx.entries, ctx.shape = (rows, used, weights), table.shape
        starts = torch.searchsorted(rows, torch.arange(len(ids)))
        return F.embedding_bag(used.long(), table.detach(), starts, mode="sum", per_sample_weights=weights)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        rows, used, weights = ctx.entries
        # NumPy sorts plain integers several times faster than torch sorts with indices.
        keys = used.long() << 32 | torch.arange(len(used))
        keys.numpy().sort()
        order = keys & 0xFFFFFFFF
        distinct, counts = torch.unique_consecutive(keys >> 32, return_counts=True)
        values = F.embedding_bag(
            rows.index_select(0, order),
            gradient.contiguous(),
            counts.cumsum(0) - counts,
            mode="sum",
            per_sample_weights=weights.index_select(0, order),
        )
        sparse = torch.sparse_coo_tensor(
            distinct[None], values, ctx.shape, check_invariants=False, is_coalesced=True
        )
        return sparse, None, None
