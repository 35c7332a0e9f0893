"""A step of several small networks as one batched network, since their time goes into calls, not arithmetic.

Its plain twin steps them one by one.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from paceline.engine.task import Batch
from paceline.nn.kernels.dropout import dropout
from paceline.nn.ngrams import NgramEncoder
from paceline.nn.tables import CategoryEncoder, NumberEncoder, Passed, embed_numbers
from paceline.nn.trunk import MemberLinear
from paceline.rows.models.network.task import SupervisedTask, own_arrays


def can_stack(task: SupervisedTask) -> bool:
    plain = NumberEncoder | CategoryEncoder | NgramEncoder | Passed
    return (
        all(isinstance(encoder, plain) for encoder in task.encoders.values())
        and all(isinstance(getattr(head, "layer", None), MemberLinear) for head in task.heads.values())
        and len(task.trunk.layers) > 0
    )


def totals(tasks: Sequence[SupervisedTask], batch: Batch, learns: Tensor) -> dict[str, tuple[Any, Any]]:
    """Summed over the networks. `learns` is [networks, rows]: 1 where that network learns from that row."""
    first, (count, rows) = tasks[0], learns.shape
    vectors = [
        _encoded([task.encoders[name] for task in tasks], own_arrays(batch, prefix))
        for name, prefix in zip(first.encoders, first.prefixes, strict=True)
    ]
    x = _trunk([task.trunk for task in tasks], torch.cat(vectors, 2).mT)
    sums: dict[str, tuple[Any, Any]] = {}
    for name, head in first.head_of.items():
        layers, labels = [task.head_of[name].layer for task in tasks], batch[f"{name}/labels"]
        weights = torch.stack([layer.weight for layer in layers]).transpose(1, 2).flatten(0, 1)
        biases = _for_members([layer.bias for layer in layers], first.members)
        scores = torch.baddbmm(biases[..., None], weights, x).mT.float().flatten(0, 1)
        losses = head.row_losses(scores, labels.expand(len(x), *labels.shape).flatten(0, 1))
        shares = batch[f"{name}/share"] * learns
        sums[f"{name}/loss"] = (losses.view(count, -1, rows).mean(1) * shares).sum(), shares.sum()
    whole = sum(sums[f"{name}/loss"][0] * weight for name, weight in first.head_weights.items())
    return {"loss": (whole, learns.sum()), **sums}


def _encoded(encoders: Sequence[Any], arrays: dict[str, Tensor]) -> Tensor:
    """[networks, rows, width]. Side by side, the networks' tables are one wide table."""
    first = encoders[0]
    if isinstance(first, NumberEncoder):
        slopes, weight = (
            torch.cat([getattr(own, part) for own in encoders], 2) for part in ("slopes", "weight")
        )
        wide = embed_numbers(arrays["numbers"], slopes, weight)
    elif isinstance(first, CategoryEncoder) and not first.table.sparse:
        wide = F.embedding(
            arrays["categories"] + first.starts, torch.cat([own.table.weight for own in encoders], 1)
        )
    else:
        return torch.stack([encoder(arrays)["vector"] for encoder in encoders])
    return wide.unflatten(2, (len(encoders), -1)).permute(2, 0, 1, 3).flatten(2)


def _trunk(trunks: Sequence[Any], x: Tensor) -> Tensor:
    """From [networks, width, rows] to [networks x members, width, rows].

    With the rows last, each weight's gradient comes out in that weight's own layout.
    """
    first = trunks[0]
    members = 1 if first.scales is None else len(first.scales) // x.shape[1]
    if members > 1:
        scales = torch.stack([trunk.scales for trunk in trunks]).view(len(x), members, -1, 1)
        x = (x[:, None] * scales).flatten(0, 1)
    for layers in zip(*(trunk.layers for trunk in trunks), strict=True):
        weights, biases = (
            _for_members([getattr(layer, part) for layer in layers], members) for part in ("weight", "bias")
        )
        x = torch.bmm(weights, x).add_(biases[..., None]).relu_()
        x = dropout(x.mT, first.dropout, True).mT if first.training and first.dropout else x
    return x


def _for_members(tensors: list[Tensor], members: int) -> Tensor:
    stack = torch.stack(tensors)
    return stack if members == 1 else stack[:, None].expand(-1, members, *stack.shape[1:]).flatten(0, 1)
