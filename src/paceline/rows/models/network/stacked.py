"""A training step of several small networks as one batched network, since call overhead dominates their time.

The reference implementation, in `CrossValidatedTask`, steps them one by one.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from paceline.engine.task import Batch
from paceline.nn.kernels.dropout import dropout
from paceline.nn.tables import CategoryEncoder, IdentityEncoder, NgramEncoder, NumberEncoder, embed_numbers
from paceline.nn.trunk import SubmodelLinear
from paceline.rows.models.network.task import SupervisedTask, select_arrays


def can_stack(task: SupervisedTask) -> bool:
    """Return whether the network has only the simple encoders and linear heads that can be batched."""
    stackable = NumberEncoder | CategoryEncoder | NgramEncoder | IdentityEncoder
    return (
        all(isinstance(encoder, stackable) for encoder in task.encoders.values())
        and all(isinstance(getattr(head, "layer", None), SubmodelLinear) for head in task.heads.values())
        and len(task.trunk.layers) > 0
    )


def compute_stacked_losses(
    tasks: Sequence[SupervisedTask], batch: Batch, train_mask: Tensor
) -> dict[str, tuple[Any, Any]]:
    """Return the losses and their counts, summed over the networks.

    `train_mask` is [networks, rows], and is 1 where that network trains on that row.
    """
    first, (count, rows) = tasks[0], train_mask.shape
    vectors = [
        run_encoders([task.encoders[name] for task in tasks], select_arrays(batch, prefix))
        for name, prefix in zip(first.encoders, first.prefixes, strict=True)
    ]
    x = _run_trunks([task.trunk for task in tasks], torch.cat(vectors, 2).mT)
    sums: dict[str, tuple[Any, Any]] = {}
    for name, head in first.head_of.items():
        layers, labels = [task.head_of[name].layer for task in tasks], batch[f"{name}/labels"]
        weights = torch.stack([layer.weight for layer in layers]).transpose(1, 2).flatten(0, 1)
        biases = _stack_for_submodels([layer.bias for layer in layers], first.members)
        logits = torch.baddbmm(biases[..., None], weights, x).mT.float().flatten(0, 1)
        losses = head.row_losses(logits, labels.expand(len(x), *labels.shape).flatten(0, 1))
        row_weights = batch[f"{name}/share"] * train_mask
        sums[f"{name}/loss"] = (losses.view(count, -1, rows).mean(1) * row_weights).sum(), row_weights.sum()
    total_loss = sum(sums[f"{name}/loss"][0] * weight for name, weight in first.head_weights.items())
    return {"loss": (total_loss, train_mask.sum()), **sums}


def run_encoders(encoders: Sequence[Any], arrays: dict[str, Tensor]) -> Tensor:
    """Run one input's encoders as a single wide table where possible. Return [networks, rows, width]."""
    first = encoders[0]
    if isinstance(first, NumberEncoder):
        slopes, weight = (
            torch.cat([getattr(encoder, part) for encoder in encoders], 2) for part in ("slopes", "weight")
        )
        wide = embed_numbers(arrays["numbers"], slopes, weight)
    elif isinstance(first, CategoryEncoder) and not first.table.sparse:
        wide = F.embedding(
            arrays["categories"] + first.starts, torch.cat([encoder.table.weight for encoder in encoders], 1)
        )
    else:
        return torch.stack([encoder(arrays)["vector"] for encoder in encoders])
    return wide.unflatten(2, (len(encoders), -1)).permute(2, 0, 1, 3).flatten(2)


def _run_trunks(trunks: Sequence[Any], x: Tensor) -> Tensor:
    """Run all trunks at once, from [networks, width, rows] to [networks x submodels, width, rows].

    With the rows last, each weight's gradient comes out in that weight's own memory layout.
    """
    first = trunks[0]
    members = 1 if first.scales is None else len(first.scales) // x.shape[1]
    if members > 1:
        scales = torch.stack([trunk.scales for trunk in trunks]).view(len(x), members, -1, 1)
        x = (x[:, None] * scales).flatten(0, 1)
    for layers in zip(*(trunk.layers for trunk in trunks), strict=True):
        weights, biases = (
            _stack_for_submodels([getattr(layer, part) for layer in layers], members)
            for part in ("weight", "bias")
        )
        x = torch.bmm(weights, x)
        x = x.add_(biases[..., None].to(x.dtype)).relu_()
        x = dropout(x.mT, first.dropout, True).mT if first.training and first.dropout else x
    return x


def _stack_for_submodels(tensors: list[Tensor], members: int) -> Tensor:
    """Stack one tensor for each network, and repeat each for that network's submodels."""
    stack = torch.stack(tensors)
    return stack if members == 1 else stack[:, None].expand(-1, members, *stack.shape[1:]).flatten(0, 1)
