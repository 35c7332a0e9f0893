"""Summing gradients over the ranks, and computing their norm."""

import math

import torch
from torch import Tensor

from paceline.engine.ranks import Ranks

_NONE, _SPARSE, _DENSE = 0, 1, 2


def add_over_ranks(parameters: list[Tensor], extras: Tensor, ranks: Ranks) -> Tensor:
    """Sum the gradients, and `extras` with them.

    One buffer in a fixed order makes the sum repeat exactly, which DDP's buckets do not.
    """
    kinds = ranks.highest(
        [_NONE if p.grad is None else _SPARSE if p.grad.is_sparse else _DENSE for p in parameters]
    )
    dense = [parameter for parameter, kind in zip(parameters, kinds, strict=True) if kind == _DENSE]
    parts = [(torch.zeros_like(p) if p.grad is None else p.grad.to_dense()).reshape(-1) for p in dense]
    buffer = torch.cat([*parts, extras])
    ranks.all_reduce_sum(buffer)
    *sums, extras = buffer.split([*(part.numel() for part in parts), len(extras)])
    for parameter, total in zip(dense, sums, strict=True):
        parameter.grad = torch.empty_like(parameter).copy_(total.view(parameter.shape))

    sparse = [parameter for parameter, kind in zip(parameters, kinds, strict=True) if kind == _SPARSE]
    if sparse:
        local_gradients = [None if p.grad is None else p.grad.coalesce().cpu() for p in sparse]
        packed = [None if g is None else (g.indices().numpy(), g.values().numpy()) for g in local_gradients]
        for parameter, by_rank in zip(sparse, zip(*ranks.gather(packed), strict=True), strict=True):
            rows = torch.cat([torch.from_numpy(entry[0]) for entry in by_rank if entry], dim=1)
            values = torch.cat([torch.from_numpy(entry[1]) for entry in by_rank if entry])
            total = torch.sparse_coo_tensor(rows, values, parameter.shape, check_invariants=False)
            parameter.grad = total.to(parameter.device)
    return extras


def gradient_values(parameters: list[Tensor]) -> tuple[list[Tensor], bool]:
    """Return each gradient's values, and whether any is sparse. Sparse gradients are coalesced first."""
    values, any_sparse = [], False
    for parameter in parameters:
        if (gradient := parameter.grad) is not None:
            if gradient.is_sparse:
                parameter.grad = gradient = _coalesced(gradient)
                gradient, any_sparse = gradient.values(), True
            values.append(gradient)
    return values, any_sparse


def _coalesced(gradient: Tensor) -> Tensor:
    # Autograd forgets that a gradient was coalesced, and coalescing again would copy it row by row.
    rows = gradient._indices()[0]
    if gradient.sparse_dim() == 1 and bool((rows[1:] > rows[:-1]).all()):
        return gradient._coalesced_(True)
    return gradient.coalesce()


def norm_on_host(values: list[Tensor]) -> float:
    """Return the global L2 norm as a Python float."""
    if values and values[0].device.type != "cpu":
        return float(norm_on_device(values))
    squares, small = 0.0, []
    for value in values:
        if value.numel() > 4096 and value.is_contiguous():  # BLAS is twice as fast as torch's own norm
            squares += float(torch.dot(flat := value.view(-1), flat))
        else:
            small.append(value)
    return math.hypot(
        math.sqrt(squares), *(torch.stack(torch._foreach_norm(small)).tolist() if small else ())
    )


def norm_on_device(values: list[Tensor]) -> Tensor:
    """Return the global L2 norm as a tensor, without waiting for the device."""
    if not values:
        return torch.zeros(())
    return torch.linalg.vector_norm(torch.stack(torch._foreach_norm(values))).float()
