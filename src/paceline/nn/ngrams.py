"""A text encoder that takes a weighted sum of n-gram embeddings."""

import torch
from torch import Tensor, nn

from paceline.nn.kernels.dropout import dropout
from paceline.nn.kernels.weighted_sum import weighted_sum


class NgramEncoder(nn.Module):
    def __init__(self, ngrams: int, width: int, dropout: float, rate: float) -> None:
        super().__init__()
        self.width, self.dropout, self.rate_scale = width, dropout, rate
        # Starting at zero, a rarely seen n-gram adds nothing, where a random vector would add noise.
        self.table = nn.Embedding(ngrams, width, sparse=True, _weight=torch.zeros(ngrams, width))

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        weights = dropout(inputs["weights"].float(), self.dropout, self.training)
        return {"vector": weighted_sum(self.table.weight, inputs["ngrams"], weights)}
