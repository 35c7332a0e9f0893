"""Bidirectional encoders for padded sequences. Word id 0 is padding, and tensors have time first."""

import itertools

import torch
from torch import Tensor, nn

from paceline.nn.kernels.dropout import dropout, keep_mask
from paceline.nn.kernels.pooling import MASKED, max_pool
from paceline.nn.recurrent import RecurrentLayer

UNKNOWN = 1
GROUP_COST = 400
"""One more pass over a group of rows costs about as much as this many padding tokens."""


class BiLSTM(nn.Module):
    """A bidirectional LSTM, built from two one-way LSTMs.

    Packed sequences would do the same, but are slow on a CPU and cannot be exported.
    """

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.ahead, self.back = RecurrentLayer(inputs, hidden), RecurrentLayer(inputs, hidden)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """Return the states of both directions, as [time, rows, 2 x hidden]."""
        reversal = _make_reversal_indices(mask)
        backward = self.back(_reverse(x, reversal))[0]
        return torch.cat([self.ahead(x)[0], _reverse(backward, reversal)], -1)

    def pooled(self, x: Tensor, mask: Tensor) -> Tensor:
        """Return the maximum of `forward` over time, for which the backward states need no reordering."""
        backward = self.back(_reverse(x, _make_reversal_indices(mask)))[0]
        return torch.cat([max_pool(self.ahead(x)[0], mask), max_pool(backward, mask)], -1)


def _make_reversal_indices(mask: Tensor) -> Tensor:
    """Return flat indices that reverse each sequence in time and leave its padding in place."""
    time, rows = mask.shape
    steps, lengths = torch.arange(time, device=mask.device)[:, None], mask.sum(0)
    return torch.where(mask, lengths - 1 - steps, steps) * rows + torch.arange(rows, device=mask.device)


class _Reverse(torch.autograd.Function):
    """Reverses sequences. A reversal is its own inverse, so its gradient needs a gather and no scatter."""

    @staticmethod
    def forward(ctx: torch.autograd.function.FunctionCtx, x: Tensor, indices: Tensor) -> Tensor:
        ctx.save_for_backward(indices)
        return _gather(x, indices)

    @staticmethod
    def backward(ctx: torch.autograd.function.FunctionCtx, gradient: Tensor) -> tuple[Tensor, None]:
        return _gather(gradient, ctx.saved_tensors[0]), None  # type: ignore[attr-defined]


def _gather(x: Tensor, indices: Tensor) -> Tensor:
    """Reorder `x` by indices into its flattened time and row axes."""
    return x.flatten(0, 1).index_select(0, indices.flatten()).view_as(x)


def _reverse(x: Tensor, indices: Tensor) -> Tensor:
    return _Reverse.apply(x, indices) if torch.is_grad_enabled() else _gather(x, indices)


class AttentionPool(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.key, self.query = nn.Linear(width, width // 2), nn.Linear(width // 2, 1, bias=False)
        self.query.is_hidden = False  # type: ignore[assignment]

    def forward(self, states: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the pooled vectors and the attention weights [time, rows]."""
        weights = self.query(self.key(states).tanh())[..., 0].masked_fill(~mask, MASKED).softmax(0)
        return (weights[..., None] * states).sum(0), weights


class WordVectors(nn.Embedding):
    """A word embedding with dropout, and with word dropout that replaces ids by the unknown word's."""

    def __init__(
        self, vocab_size: int, width: int, dropout: float, word_dropout: float, sparse: bool, rate: float
    ) -> None:
        super().__init__(vocab_size, width, sparse=sparse)
        self.dropout, self.word_dropout, self.rate_scale = dropout, word_dropout, rate

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.3)

    def forward(self, ids: Tensor) -> Tensor:
        if self.training and self.word_dropout:
            ids = torch.where(keep_mask(ids.shape, self.word_dropout, self.weight) > 0, ids, UNKNOWN)
        return dropout(super().forward(ids), self.dropout, self.training)


def group_by_length(lengths: list[int]) -> list[tuple[int, int]]:
    """Split rows, sorted longest first, into ranges wherever the padding saved pays for an extra pass."""

    def find_cuts(start: int, stop: int) -> list[int]:
        padding_saved, cut = max(((lengths[start] - lengths[i]) * (stop - i), i) for i in range(start, stop))
        return [*find_cuts(start, cut), *find_cuts(cut, stop)] if padding_saved > GROUP_COST else [stop]

    return list(itertools.pairwise([0, *find_cuts(0, len(lengths))]))


class LstmEncoder(nn.Module):
    """Encodes a text with stacked bidirectional LSTMs and max pooling."""

    def __init__(self, words: WordVectors, hidden: int, layers: int) -> None:
        super().__init__()
        self.words, self.width = words, 2 * hidden
        self.layers = nn.ModuleList(
            BiLSTM(2 * hidden if i else words.embedding_dim, hidden) for i in range(layers)
        )

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        ids = inputs["words"].T
        x, mask = self.words(ids), ids > 0
        *earlier, last = self.layers
        for layer in earlier:
            x = layer(x, mask)
        return {"vector": last.pooled(x, mask)}  # type: ignore[operator]


class HybridEncoder(nn.Module):
    """Stacks n-gram and LSTM vectors as two zero-padded views, so that each submodel sees only one."""

    views = 2

    def __init__(self, ngrams: nn.Module, lstm: LstmEncoder) -> None:
        super().__init__()
        self.ngrams, self.lstm = ngrams, lstm
        self.width = ngrams.width + lstm.width  # type: ignore[operator]

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        ngram_vector, lstm_vector = self.ngrams(inputs)["vector"], self.lstm(inputs)["vector"]
        views = [
            torch.cat([ngram_vector, torch.zeros_like(lstm_vector)], 1),
            torch.cat([torch.zeros_like(ngram_vector), lstm_vector], 1),
        ]
        return {"vector": torch.stack(views)}
