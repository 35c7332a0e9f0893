"""A weighted sum of embeddings, with a sparse gradient that touches only the rows in use."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def plain_weighted_sum(table: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    """Compute `weighted_sum` with standard torch operations."""
    return torch.bmm(weights[:, None], F.embedding(ids, table))[:, 0]


def weighted_sum(table: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    """Return each row's weighted sum of embeddings from `table`.

    `ids` and `weights` are [rows, entries], and padding has a weight of 0.
    """
    if torch.jit.is_tracing():  # on a GPU too, the plain look-up would take [rows, entries, width]
        return plain_weighted_sum(table, ids, weights)
    return _SparseSum.apply(table, ids, weights)


class _SparseSum(torch.autograd.Function):
    """Runs an embedding bag. Its gradient is another one, with the roles of rows and n-grams swapped."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        nonzero = weights.flatten().nonzero()[:, 0]
        rows = nonzero // ids.shape[1]
        used_ids, weights = ids.flatten().index_select(0, nonzero), weights.flatten().index_select(0, nonzero)
        ctx.entries, ctx.shape = (rows, used_ids, weights), table.shape
        starts = torch.searchsorted(rows, torch.arange(len(ids), device=ids.device))
        return F.embedding_bag(
            used_ids.long(), table.detach(), starts, mode="sum", per_sample_weights=weights
        )

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        rows, used_ids, weights = ctx.entries
        sorted_ids, order = _sort_ids(used_ids.long())
        unique_ids, counts = torch.unique_consecutive(sorted_ids, return_counts=True)
        values = F.embedding_bag(
            rows.index_select(0, order),
            gradient.contiguous(),
            counts.cumsum(0) - counts,
            mode="sum",
            per_sample_weights=weights.index_select(0, order),
        )
        sparse = torch.sparse_coo_tensor(
            unique_ids[None], values, ctx.shape, check_invariants=False, is_coalesced=True
        )
        return sparse, None, None


def _sort_ids(ids: Tensor) -> tuple[Tensor, Tensor]:
    """Sort the ids stably, and return them with their original indices."""
    if ids.device.type != "cpu":
        return ids.sort(stable=True)
    # NumPy sorts plain integers several times faster than torch sorts with indices.
    keys = ids << 32 | torch.arange(len(ids))
    keys.numpy().sort()
    return keys >> 32, keys & 0xFFFFFFFF
