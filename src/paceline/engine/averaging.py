"""The running mean of a model's weights."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from paceline.engine.weights import changing_tensors


class Average:
    """The running mean of a model's weights, as in stochastic weight averaging."""

    def __init__(self, model: nn.Module) -> None:
        self._live = {name: t for name, t in changing_tensors(model).items() if t.is_floating_point()}
        self.tensors: dict[str, Tensor] = {}
        """The averaged weights, which are empty until averaging starts."""

    def load(self, tensors: dict[str, Tensor]) -> None:
        self.tensors = {n: torch.empty_like(t).copy_(tensors[n]) for n, t in self._live.items() if tensors}

    def add(self, count: int) -> None:
        """Add the model's current weights to the mean, as its `count`-th sample."""
        if count == 1:
            self.load(self._live)
        else:
            torch._foreach_lerp_(list(self.tensors.values()), list(self._live.values()), 1 / count)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Swap the averaged weights into the model for the duration of the block."""
        originals = {name: self._live[name].clone() for name in self.tensors}
        for name, mean in self.tensors.items():
            self._live[name].copy_(mean)
        try:
            yield
        finally:
            for name, original in originals.items():
                self._live[name].copy_(original)
