"""A linear layer fused with its summed cross-entropy loss."""

import threading
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from paceline.nn.kernels.choice import can_use_kernel

BLOCK_ELEMENTS = 1 << 19
"""This many logits stay in the CPU cache between passes."""
_MIN_PROBABILITY = 1e-30
_scratch = threading.local()


def plain_softmax_loss(features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """Compute `softmax_loss` with standard torch operations."""
    return F.cross_entropy(F.linear(features, weight, bias).float(), targets, reduction="sum")


def softmax_loss(features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """Return the summed cross-entropy of a linear layer's logits.

    `features` is [tokens, width], `weight` is [vocabulary, width] and `targets` is [tokens].
    """
    if not can_use_kernel(features) or not torch.is_grad_enabled():
        return plain_softmax_loss(features, weight, bias, targets)
    if torch.is_autocast_enabled("cpu"):  # the loss is still summed in float32
        features, weight, bias = features.bfloat16(), weight.bfloat16(), bias.bfloat16()
    return _LinearCrossEntropy.apply(features, weight, bias, targets)


def target_log_probabilities(features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """Return each target's log-probability, without gradients and in bounded memory."""
    log_probs = []
    for rows in _split_blocks(len(features), len(weight)):
        logits = _compute_logits(features[rows], weight, bias)
        log_probs.append(torch.log_softmax(logits, 1, out=logits).gather(1, targets[rows, None])[:, 0])
    return torch.cat(log_probs)


class _LinearCrossEntropy(torch.autograd.Function):
    """Computes the loss and its gradients together. Logits, softmax and gradient reuse one buffer."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
        loss = features.new_zeros((), dtype=torch.promote_types(features.dtype, torch.float32))
        grad_features, grad_weight, grad_bias = (torch.empty_like(t) for t in (features, weight, bias))
        for rows in _split_blocks(len(features), len(weight)):
            x, target_ids = features[rows], targets[rows]
            cells = torch.arange(len(x)), target_ids  # in bfloat16, `scatter_` would copy the whole block
            block = _compute_logits(x, weight, bias)
            torch.softmax(block, 1, out=block)
            target_probs = block[cells]
            if target_probs.min() < _MIN_PROBABILITY:  # the log of an underflow would be infinite
                loss += plain_softmax_loss(x, weight, bias, target_ids)
            else:
                loss -= target_probs.to(loss.dtype).log().sum()
            block[cells] = target_probs - 1
            torch.mm(block, weight, out=grad_features[rows])
            grad_weight.addmm_(block.T, x, beta=1 if rows.start else 0)
            grad_bias = block.sum(0) + (grad_bias if rows.start else 0)
        ctx.gradients = [grad_features, grad_weight, grad_bias]
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None  # with no other owner, autograd need not copy them
        if scale != 1:
            torch._foreach_mul_(gradients, float(scale))
        return (*gradients, None)


def _split_blocks(tokens: int, vocab_size: int) -> list[slice]:
    """Split the tokens into slices whose logits fit in the CPU cache."""
    size = 512 * max(1, BLOCK_ELEMENTS // (512 * vocab_size))
    return [slice(start, start + size) for start in range(0, tokens, size)]


def _compute_logits(features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Return the logits in a reused buffer, since a new one this large costs a page fault for each page."""
    size = len(features) * len(weight)
    buffer = getattr(_scratch, "buffer", None)
    if buffer is None or len(buffer) < size or (buffer.dtype, buffer.device) != (weight.dtype, weight.device):
        buffer = _scratch.buffer = weight.new_empty(size + size // 8)
    return torch.mm(features, weight.T, out=buffer[:size].view(len(features), len(weight))).add_(bias)
