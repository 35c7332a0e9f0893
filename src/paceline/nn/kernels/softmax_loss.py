"""A linear layer and its summed cross-entropy as one operation."""

import threading
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from paceline.nn.kernels.choice import is_fast

BLOCK_ELEMENTS = 1 << 19
"""So many logits stay in the cache between their passes."""
_SMALLEST_EXACT = 1e-30
_scratch = threading.local()


def plain_softmax_loss(features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(F.linear(features, weight, bias).float(), targets, reduction="sum")


def softmax_loss(features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """`features` is [tokens, width], `weight` [words, width] and `targets` [tokens]."""
    if not is_fast(features) or torch.is_autocast_enabled("cpu") or not torch.is_grad_enabled():
        return plain_softmax_loss(features, weight, bias, targets)
    return _Fused.apply(features, weight, bias, targets)


def target_log_probabilities(features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """Each target's log-probability, without gradients and in bounded memory."""
    picked = []
    for rows in _blocks(len(features), len(weight)):
        logits = _logits(features[rows], weight, bias)
        picked.append(torch.log_softmax(logits, 1, out=logits).gather(1, targets[rows, None])[:, 0])
    return torch.cat(picked)


class _Fused(torch.autograd.Function):
    """The logits, the softmax and the logits' gradient take turns in one buffer."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
        loss = features.new_zeros(())
        to_features, to_weight, to_bias = (torch.empty_like(t) for t in (features, weight, bias))
        for rows in _blocks(len(features), len(weight)):
            x, wanted = features[rows], targets[rows, None]
            block = _logits(x, weight, bias)
            torch.softmax(block, 1, out=block)
            chances = block.gather(1, wanted)
            if chances.min() < _SMALLEST_EXACT:  # the log of an underflowed chance would be infinite
                loss += plain_softmax_loss(x, weight, bias, targets[rows])
            else:
                loss -= chances.log().sum()
            block.scatter_(1, wanted, chances - 1)
            torch.mm(block, weight, out=to_features[rows])
            earlier = 1 if rows.start else 0
            to_weight.addmm_(block.T, x, beta=earlier)
            to_bias.addmv_(block.T, x.new_ones(len(x)), beta=earlier)
        ctx.gradients = [to_features, to_weight, to_bias]
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None  # with no other owner, autograd need not copy them
        if scale != 1:
            torch._foreach_mul_(gradients, float(scale))
        return (*gradients, None)


def _blocks(tokens: int, words: int) -> list[slice]:
    size = max(256, BLOCK_ELEMENTS // words)
    return [slice(start, start + size) for start in range(0, tokens, size)]


def _logits(features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """In a buffer that is kept, because a fresh one this large costs a page fault for every page."""
    size = len(features) * len(weight)
    buffer = getattr(_scratch, "buffer", None)
    if buffer is None or len(buffer) < size or (buffer.dtype, buffer.device) != (weight.dtype, weight.device):
        buffer = _scratch.buffer = weight.new_empty(size + size // 8)
    return torch.addmm(bias, features, weight.T, out=buffer[:size].view(len(features), len(weight)))
