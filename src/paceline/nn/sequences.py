"""Reading padded rows in both directions. Word id 0 is padding, and tensors have time first."""

import itertools

import torch
from torch import Tensor, nn

from paceline.nn.kernels.dropout import dropout, keep_mask
from paceline.nn.kernels.pooling import MASKED, max_pool
from paceline.nn.recurrent import Recurrent

UNKNOWN = 1
GROUP_COST = 400
"""The padded words that one more pass over a group of rows is worth."""


class TwoWay(nn.Module):
    """Two one-way LSTMs. Packed sequences would do the same, but are slow on a CPU and cannot be exported."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.ahead, self.back = Recurrent(inputs, hidden), Recurrent(inputs, hidden)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        """[time, rows, 2 x hidden]."""
        mirrored = _mirrored_places(real)
        backward = self.back(_mirror(x, mirrored))[0]
        return torch.cat([self.ahead(x)[0], _mirror(backward, mirrored)], -1)

    def pooled(self, x: Tensor, real: Tensor) -> Tensor:
        """The maximum over time of the same, which does not mind the backward half's order."""
        backward = self.back(_mirror(x, _mirrored_places(real)))[0]
        return torch.cat([max_pool(self.ahead(x)[0], real), max_pool(backward, real)], -1)


def _mirrored_places(real: Tensor) -> Tensor:
    time, rows = real.shape
    steps, lengths = torch.arange(time, device=real.device)[:, None], real.sum(0)
    return torch.where(real, lengths - 1 - steps, steps) * rows + torch.arange(rows, device=real.device)


class _Mirror(torch.autograd.Function):
    """A reversal is its own inverse, so its gradient needs a gather and no scatter."""

    @staticmethod
    def forward(ctx: torch.autograd.function.FunctionCtx, x: Tensor, places: Tensor) -> Tensor:
        ctx.save_for_backward(places)
        return _gathered(x, places)

    @staticmethod
    def backward(ctx: torch.autograd.function.FunctionCtx, gradient: Tensor) -> tuple[Tensor, None]:
        return _gathered(gradient, ctx.saved_tensors[0]), None  # type: ignore[attr-defined]


def _gathered(x: Tensor, places: Tensor) -> Tensor:
    return x.flatten(0, 1).index_select(0, places.flatten()).view_as(x)


def _mirror(x: Tensor, places: Tensor) -> Tensor:
    return _Mirror.apply(x, places) if torch.is_grad_enabled() else _gathered(x, places)


class AttentionPool(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.key, self.query = nn.Linear(width, width // 2), nn.Linear(width // 2, 1, bias=False)
        self.query.is_hidden = False  # type: ignore[assignment]

    def forward(self, states: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """The pooled vectors, and the weights [time, rows]."""
        weights = self.query(self.key(states).tanh())[..., 0].masked_fill(~real, MASKED).softmax(0)
        return (weights[..., None] * states).sum(0), weights


class WordVectors(nn.Embedding):
    def __init__(
        self, words: int, width: int, dropout: float, word_dropout: float, sparse: bool, rate: float
    ) -> None:
        super().__init__(words, width, sparse=sparse)
        self.dropout, self.word_dropout, self.rate_scale = dropout, word_dropout, rate

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.3)

    def forward(self, ids: Tensor) -> Tensor:
        if self.training and self.word_dropout:
            ids = torch.where(keep_mask(ids.shape, self.word_dropout, self.weight) > 0, ids, UNKNOWN)
        return dropout(super().forward(ids), self.dropout, self.training)


def length_groups(lengths: list[int]) -> list[tuple[int, int]]:
    """Ranges of rows, which are sorted longest first, such that each is worth a pass of its own."""

    def cuts(start: int, stop: int) -> list[int]:
        saved, at = max(((lengths[start] - lengths[i]) * (stop - i), i) for i in range(start, stop))
        return [*cuts(start, at), *cuts(at, stop)] if saved > GROUP_COST else [stop]

    return list(itertools.pairwise([0, *cuts(0, len(lengths))]))


class LstmEncoder(nn.Module):
    def __init__(self, words: WordVectors, hidden: int, layers: int) -> None:
        super().__init__()
        self.words, self.width = words, 2 * hidden
        self.layers = nn.ModuleList(
            TwoWay(2 * hidden if i else words.embedding_dim, hidden) for i in range(layers)
        )

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        ids = inputs["words"].T
        x, real = self.words(ids), ids > 0
        *earlier, last = self.layers
        for layer in earlier:
            x = layer(x, real)
        return {"vector": last.pooled(x, real)}  # type: ignore[operator]


class HybridEncoder(nn.Module):
    """Two views of a text. Each is zero where the other is not, so each member of the model sees only one."""

    views = 2

    def __init__(self, ngrams: nn.Module, lstm: LstmEncoder) -> None:
        super().__init__()
        self.ngrams, self.lstm = ngrams, lstm
        self.width = ngrams.width + lstm.width  # type: ignore[operator]

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        bag, read = self.ngrams(inputs)["vector"], self.lstm(inputs)["vector"]
        views = [torch.cat([bag, torch.zeros_like(read)], 1), torch.cat([torch.zeros_like(bag), read], 1)]
        return {"vector": torch.stack(views)}
