"""The shared MLP and the heads' output layers of TabM, an ensemble whose submodels share most weights.

Tensors here are [submodels, rows, width]. The config calls the number of submodels `trunk.members`.
"""

import itertools

import torch
from torch import Tensor, nn

from paceline.nn.kernels.dropout import dropout, linear_relu_dropout


class MlpTrunk(nn.Module):
    """An MLP that all heads share. Each submodel multiplies the input by its own learned scales."""

    def __init__(
        self, inputs: int, hidden: list[int], members: int, dropout: float, ends_linear: bool
    ) -> None:
        super().__init__()
        self.ends_linear = ends_linear
        self.width, self.dropout = [inputs, *hidden][-1], dropout
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in itertools.pairwise([inputs, *hidden]))
        # Random signs make the submodels differ from the start. They are 1-D to avoid weight decay.
        has_scales = members > 1 and hidden
        self.scales = nn.Parameter(torch.randn(members * inputs).sign()) if has_scales else None

    def forward(self, x: Tensor) -> Tensor:
        if self.scales is not None:
            x = x * self.scales.view(-1, 1, x.shape[-1])
        for layer in self.layers:
            if self.ends_linear and layer is self.layers[-1]:
                return layer(x)
            x = linear_relu_dropout(layer, x, self.dropout)  # type: ignore[arg-type]
        return x if self.layers else dropout(x, self.dropout, self.training)


class SubmodelLinear(nn.Module):
    """A linear layer with separate weights for each submodel and a shared bias.

    The outputs are the first axis of its tensors, so that a warm start can copy them class by class.
    """

    is_hidden = False

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(
            torch.empty(outputs, members, inputs).uniform_(-(inputs**-0.5), inputs**-0.5)
        )
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.shape[1] == 1:
            return nn.functional.linear(x, self.weight.flatten(1), self.bias)
        x = x.expand(self.weight.shape[1], -1, -1)
        return x @ self.weight.permute(1, 2, 0) + self.bias
