"""Convolution and attention in bfloat16 on a CPU, as plain matrix products where torch's own are slower."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

MIN_PATCH_CHANNELS = 16
"""With fewer channels, copying an image's patches takes longer than a convolution in float32."""
MAX_ATTENTION_SCORES = 1 << 24
"""Beyond this many scores in a layer, memory matters more, and torch's fused kernel keeps none."""
_MASKED = -1e30


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Compute `F.scaled_dot_product_attention`, whose fused kernel takes three times as long in training."""
    if query[..., 0].numel() * key.shape[-2] > MAX_ATTENTION_SCORES:
        return F.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    query = query * (query.shape[-1] ** -0.5 if scale is None else scale)
    if enable_gqa:
        key, value = (part.repeat_interleave(query.shape[-3] // part.shape[-3], -3) for part in (key, value))
    scores = query.bfloat16() @ key.bfloat16().contiguous().mT
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril_()
    if attn_mask is not None:
        bias = torch.where(attn_mask, 0, _MASKED) if attn_mask.dtype == torch.bool else attn_mask
        scores = scores + bias.clamp(min=_MASKED).bfloat16()
    return F.dropout(scores.softmax(-1), dropout_p) @ value.bfloat16()


def convolution(x: Tensor, weight: Tensor, bias: Tensor | None = None, *options: Any, **named: Any) -> Tensor:
    """Compute `F.conv2d`. An `nn.Conv2d` that learns, with numeric padding, gets another gradient kernel."""
    is_layer = len(options) == 4 and all(isinstance(option, tuple) for option in options[:3])
    if not (is_layer and x.ndim == 4 and weight.requires_grad):
        return F.conv2d(x, weight, bias, *options, **named)
    return _Convolution.apply(
        x.bfloat16(), weight.bfloat16(), bias if bias is None else bias.bfloat16(), *options
    )


class _Convolution(torch.autograd.Function):
    """A convolution whose weights' gradient is a matrix product of image patches.

    The threads of oneDNN's own kernel spin at hundreds of barriers. Beside another busy process, that makes a
    step ten times slower than in float32.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.options = options
        return torch.conv2d(x, weight, bias, *options)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (stride, padding, dilation, groups) = ctx.saved_tensors, ctx.options
        options = [len(weight)], stride, padding, dilation, False, [0, 0], groups
        backward, needed = torch.ops.aten.convolution_backward, ctx.needs_input_grad
        grad_x, _, grad_bias = backward(gradient, x, weight, *options, [needed[0], False, False])
        if needed[2]:
            grad_bias = gradient.sum((0, 2, 3))
        if groups > 1 or max(dilation) > 1 or x.shape[1] < MIN_PATCH_CHANNELS:
            exact = backward(gradient.float(), x.float(), weight.float(), *options, [False, True, False])
            return grad_x, exact[1], grad_bias, None, None, None, None
        patches = F.pad(x.permute(0, 2, 3, 1), (0, 0, padding[1], padding[1], padding[0], padding[0]))
        patches = patches.unfold(1, weight.shape[2], stride[0]).unfold(2, weight.shape[3], stride[1])
        patches = patches.movedim(3, -1).reshape(-1, weight[0].numel())
        grad_weight = gradient.permute(0, 2, 3, 1).flatten(0, 2).T @ patches
        grad_weight = grad_weight.view(len(weight), *weight.shape[2:], -1).permute(0, 3, 1, 2)
        return grad_x, grad_weight, grad_bias, None, None, None, None


REPLACEMENTS: dict[Any, Any] = {F.scaled_dot_product_attention: attention, F.conv2d: convolution}
