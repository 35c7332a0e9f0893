"""Reading padded rows in both directions. Word id 0 is padding, and tensors have time first."""

import itertools

import torch
from torch import Tensor, nn

from paceline.nn.kernels.choice import is_fast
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

    def forward(self, x: Tensor, real: Tensor, aligned: bool = True) -> Tensor:
        """[time, rows, 2 x hidden]. Unless `aligned`, the backward half stays in its own order."""
        time, rows = x.shape[:2]
        steps, lengths = torch.arange(time, device=x.device)[:, None], real.sum(0)
        mirrored = torch.where(real, lengths - 1 - steps, steps) * rows + torch.arange(rows, device=x.device)
        backward = self.back(_mirror(x, mirrored))[0]
        return torch.cat([self.ahead(x)[0], _mirror(backward, mirrored) if aligned else backward], -1)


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
        return {"vector": (self.read_grouped if is_fast(x) else self.read_padded)(x, real)}

    def read_padded(self, x: Tensor, real: Tensor) -> Tensor:
        for i, layer in enumerate(self.layers, 1):
            x = layer(x, real, aligned=i < len(self.layers))  # a maximum does not mind the order
        return max_pool(x, real)

    def read_grouped(self, x: Tensor, real: Tensor) -> Tensor:
        """The same, in groups of about one length."""
        lengths, order = real.sum(0).clamp(min=1).sort(descending=True, stable=True)
        if len(groups := length_groups(sizes := lengths.tolist())) == 1:
            return self.read_padded(x, real)
        steps = torch.arange(len(x))[:, None] * x.shape[1]
        places = [steps[: sizes[start]] + order[start:stop] for start, stop in groups]
        taken = x.flatten(0, 1).index_select(0, torch.cat([own.flatten() for own in places]))
        vectors = [
            self.read_padded(part.view(*own.shape, -1), real.take(own))
            for part, own in zip(taken.split([own.numel() for own in places]), places, strict=True)
        ]
        return torch.cat(vectors).index_select(0, order.argsort())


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
