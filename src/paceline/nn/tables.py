"""Encoders without hidden layers: for numeric, categorical and vector columns, and for bags of n-grams."""

import itertools

import torch
from torch import Tensor, nn

from paceline.nn.kernels.dropout import dropout
from paceline.nn.kernels.piecewise import piecewise
from paceline.nn.kernels.weighted_sum import weighted_sum


class NumberEncoder(nn.Module):
    """Embeds each number as a piecewise-linear function of its rank (Gorishniy and others, 2022)."""

    is_hidden = False

    def __init__(self, features: int, bins: int, width: int) -> None:
        super().__init__()
        self.width = features * width
        self.slopes = nn.Parameter(torch.zeros(features, bins, width))
        self.weight = nn.Parameter(torch.randn(features, 3, width) * 0.5)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        if "embedded_numbers" in inputs:
            return {"vector": inputs["embedded_numbers"]}
        return {"vector": embed_numbers(inputs["numbers"], self.slopes, self.weight).flatten(1)}


def embed_numbers(numbers: Tensor, slopes: Tensor, weight: Tensor) -> Tensor:
    """Embed [rows, features, (rank, score, missing)] as [rows, features, width]."""
    numbers = numbers.transpose(0, 1)
    linear_inputs = torch.cat([(numbers[..., :1] - 0.5) * 3, numbers[..., 1:]], -1)
    linear = linear_inputs @ weight
    return (piecewise(numbers[..., 0], slopes).to(linear.dtype) + linear).transpose(0, 1)


class CategoryEncoder(nn.Module):
    """Embeds all categorical columns with one table, in which each column has a range of rows."""

    starts: Tensor

    def __init__(self, sizes: list[int], width: int) -> None:
        super().__init__()
        self.width = len(sizes) * width
        self.register_buffer("starts", torch.tensor([0, *itertools.accumulate(sizes)][:-1]), persistent=False)
        self.table = nn.Embedding(sum(sizes), width, sparse=sum(sizes) > 20_000)
        nn.init.normal_(self.table.weight, std=0.1)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"vector": self.table(inputs["categories"] + self.starts).flatten(1)}


class IdentityEncoder(nn.Module):
    """Returns an input vector unchanged."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"vector": inputs["vector"]}


class NgramEncoder(nn.Module):
    def __init__(self, ngrams: int, width: int, dropout: float, rate: float) -> None:
        super().__init__()
        self.width, self.dropout, self.rate_scale = width, dropout, rate
        # Starting at zero, a rarely seen n-gram adds nothing, where a random vector would add noise.
        self.table = nn.Embedding(ngrams, width, sparse=True, _weight=torch.zeros(ngrams, width))

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        weights = dropout(inputs["weights"].float(), self.dropout, self.training)
        return {"vector": weighted_sum(self.table.weight, inputs["ngrams"], weights)}
