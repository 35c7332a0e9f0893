"""What the engine needs to know about a model and about its data.

A task is an `nn.Module` with a method `step(batch, carry)`, which returns its `Totals` and the next `Carry`.
Any module inside it may set two attributes for the optimizer, which hold for all that it contains:
`rate_scale` multiplies the learning rate, and `is_hidden = False` keeps Muon away. With a third,
`is_pretrained`, its parameters that do not train are left out of the checkpoints.
"""

from collections.abc import Mapping
from typing import Any, Protocol

from torch import Tensor

Batch = Any
"""Tensors in a dict, tuple or list, each with the rows on its first axis."""
Carry = Any
"""Recurrent state, as tensors in nested dicts, tuples and lists. It is None at the start of an epoch."""
Totals = Mapping[str, tuple[Tensor | float, Tensor | float]]
"""A (sum, count) for each name. `loss` is minimised, and all are averaged and logged."""


class Batches(Protocol):
    """Data that can be asked for any batch, so that a resumed run replays nothing.

    It may also have `name_rows(epoch, index, rows)`, which names some of a batch's rows for a message.
    """

    def __len__(self) -> int:
        """Return the number of batches in an epoch."""

    def batch(self, epoch: int, index: int) -> Batch:
        """Return a batch of tensors or NumPy arrays. This must be deterministic and thread-safe."""
