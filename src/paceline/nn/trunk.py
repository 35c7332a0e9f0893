"""The shared layers and the heads' own, for an ensemble whose members share most weights (TabM).

Tensors here are [members, rows, width].
"""

import itertools

import torch
from torch import Tensor, nn

from paceline.nn.kernels.dropout import dropout, rectified
from paceline.nn.kernels.few_outputs import few_outputs


class Trunk(nn.Module):
    def __init__(
        self, inputs: int, hidden: list[int], members: int, dropout: float, ends_linear: bool
    ) -> None:
        super().__init__()
        self.ends_linear = ends_linear
        self.width, self.dropout = [inputs, *hidden][-1], dropout
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in itertools.pairwise([inputs, *hidden]))
        # Random signs make the members differ from the start. Flat, so that they get no weight decay.
        differ = members > 1 and hidden
        self.scales = nn.Parameter(torch.randn(members * inputs).sign()) if differ else None

    def forward(self, x: Tensor) -> Tensor:
        if self.scales is not None:
            x = x * self.scales.view(-1, 1, x.shape[-1])
        for layer in self.layers:
            if self.ends_linear and layer is self.layers[-1]:
                return layer(x)
            x = rectified(layer, x, self.dropout)  # type: ignore[arg-type]
        return x if self.layers else dropout(x, self.dropout, self.training)


class MemberLinear(nn.Module):
    """Its tensors have the outputs on their first axis, so that a warm start can copy them class by class."""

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
        return few_outputs(x, self.weight.transpose(0, 1)) + self.bias
