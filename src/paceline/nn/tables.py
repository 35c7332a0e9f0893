"""Numbers, categories and vectors."""

import itertools

import torch
from torch import Tensor, nn


class NumberEncoder(nn.Module):
    """Each number's vector is a piecewise-linear function of its rank (Gorishniy and others, 2022)."""

    is_hidden = False
    starts: Tensor

    def __init__(self, features: int, bins: int, width: int) -> None:
        super().__init__()
        self.width, self.bins = features * width, bins
        self.register_buffer("starts", torch.arange(bins, dtype=torch.float32), persistent=False)
        self.slopes = nn.Parameter(torch.zeros(features, bins, width))
        self.weight = nn.Parameter(torch.randn(features, 3, width) * 0.5)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        numbers = inputs["numbers"].transpose(0, 1)  # [features, rows, (rank, score, missing)]
        ranks = numbers[..., :1]
        pieces = (ranks * self.bins - self.starts).clamp(0, 1) - 0.5
        plain = torch.cat([(ranks - 0.5) * 3, numbers[..., 1:]], -1)
        return {"vector": (pieces @ self.slopes + plain @ self.weight).transpose(0, 1).flatten(1)}


class CategoryEncoder(nn.Module):
    starts: Tensor

    def __init__(self, sizes: list[int], width: int) -> None:
        super().__init__()
        self.width = len(sizes) * width
        self.register_buffer("starts", torch.tensor([0, *itertools.accumulate(sizes)][:-1]), persistent=False)
        self.table = nn.Embedding(sum(sizes), width, sparse=sum(sizes) > 20_000)
        nn.init.normal_(self.table.weight, std=0.1)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"vector": self.table(inputs["categories"] + self.starts).flatten(1)}


class Passed(nn.Module):
    """A vector as it is."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"vector": inputs["vector"]}
