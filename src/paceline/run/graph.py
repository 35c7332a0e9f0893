"""The form of a network that is traced for an ONNX export."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import nn

TRACED_SHAPE = (3, 7)
CHECKED_SHAPES = [(1, 1), (1, 12), (5, 1), (2, 4), (9, 33)]
"""The (rows, sequence length) shapes at which an export is compared with torch."""

NamedArrays = dict[str, np.ndarray]
Comparison = tuple[tuple[int, int], NamedArrays, NamedArrays]
"""An input shape, with the outputs of torch and of the exported graph for that shape."""


class Graph(nn.Module):
    """A traceable module whose `forward` takes the `example` tensors and returns `outputs`, in order."""

    example: NamedArrays
    outputs: list[str]

    def free_axes(self, port: str) -> list[str]:
        """Return the names of an input's or output's dynamic axes, other than the batch axis."""
        raise NotImplementedError

    def compared(self, session: Any) -> Iterator[Comparison]:
        """Yield the outputs of torch and of the ONNX Runtime `session` for each of the checked shapes."""
        raise NotImplementedError
