"""A network in the form that is traced for an export."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import nn

TRACED_SHAPE = (3, 7)
CHECKED_SHAPES = [(1, 1), (1, 12), (5, 1), (2, 4), (9, 33)]
"""Rows and length."""

Ports = dict[str, np.ndarray]
Comparison = tuple[tuple[int, int], Ports, Ports]
"""A shape, and the outputs of torch and of the graph at it."""


class Graph(nn.Module):
    """`forward` takes the example's tensors in order, and gives the outputs in theirs."""

    example: Ports
    outputs: list[str]

    def free_axes(self, port: str) -> list[str]:
        """Its axes after the rows that may have any size."""
        raise NotImplementedError

    def compared(self, session: Any) -> Iterator[Comparison]:
        """At each checked shape. `session` runs the traced graph."""
        raise NotImplementedError
