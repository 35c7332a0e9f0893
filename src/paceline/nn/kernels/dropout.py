"""Dropout that draws four decisions from each random word, since torch's own is slow on a CPU."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from paceline.nn.kernels.choice import is_fast

_LEVELS = 1 << 16


def plain_keep_mask(shape: Sequence[int], share: float, like: Tensor) -> Tensor:
    return like.new_empty(tuple(shape)).bernoulli_(1 - share).div_(1 - share)


def keep_mask(shape: Sequence[int], share: float, like: Tensor) -> Tensor:
    """Zeros for about `share` of the places, and elsewhere the value that makes the mean 1."""
    if not is_fast(like):
        return plain_keep_mask(shape, share, like)
    count = math.prod(shape)
    dropped = min(round(share * _LEVELS), _LEVELS - 1)
    words = torch.empty((count + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    draws = words.view(torch.int16)[:count].view(tuple(shape)).float()
    mask = draws.ge_(dropped - _LEVELS // 2).mul_(_LEVELS / (_LEVELS - dropped))
    return mask.to(like.dtype)


def dropout(x: Tensor, share: float, training: bool, locked: bool = False) -> Tensor:
    """With `locked`, one mask serves the whole first axis, which is time."""
    if not training or not share:
        return x
    return x * keep_mask((1, *x.shape[1:]) if locked else x.shape, share, x)
