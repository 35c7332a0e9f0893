"""The recurrent network of a language model."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paceline.nn import PROJECTION_SCALE
from paceline.nn.kernels.dropout import dropout, keep_mask
from paceline.nn.recurrent import RecurrentLayer, State


@dataclass(frozen=True)
class Dropouts:
    """The dropout rates. `words` drops whole embeddings, and `locked` shares each mask across time."""

    input: float = 0.0
    hidden: float = 0.0
    output: float = 0.0
    words: float = 0.0
    weights: float = 0.0
    locked: bool = False


class LanguageNetwork(nn.Module):
    """An embedding, a stack of LSTM or GRU layers, and an output layer that may be tied to the embedding."""

    def __init__(
        self,
        vocab_size: int,
        *,
        kind: str,
        embedding: int,
        hidden: int,
        layers: int,
        tied: bool,
        normalize: bool,
        sparse: bool,
        dropouts: Dropouts,
    ) -> None:
        super().__init__()
        self.dropouts = dropouts
        self.embedding = nn.Embedding(vocab_size, embedding, sparse=sparse)
        widths = [embedding] + [hidden] * (layers - 1) + [embedding if tied and not normalize else hidden]
        self.layers = nn.ModuleList(
            RecurrentLayer(widths[i], widths[i + 1], kind, dropouts.weights) for i in range(layers)
        )
        self.input_norm = nn.LayerNorm(embedding) if normalize else nn.Identity()
        self.output_norm = nn.LayerNorm(hidden) if normalize else nn.Identity()
        self.projection = nn.Linear(hidden, embedding, bias=False) if normalize else None
        width = embedding if normalize else widths[-1]
        self.output = self.embedding if tied else nn.Embedding(vocab_size, width)
        self.bias = nn.Parameter(torch.zeros(vocab_size))
        for table in (self.embedding, self.output):
            nn.init.normal_(table.weight, std=0.05)

    def zero_state(self, rows: int) -> list[State]:
        return [layer.zero_state(rows) for layer in self.layers]  # type: ignore[operator]

    def read(
        self, tokens: Tensor, state: list[State] | None, table: Tensor | None = None
    ) -> tuple[Tensor, Tensor, list[State]]:
        """Return the output layer's input features, the last recurrent layer's output, and the new state.

        `tokens` is [rows, time] and the outputs are [time, rows, width]. With `table`, which holds some rows
        of the embedding, the tokens are indices into it.
        """
        rates, training = self.dropouts, self.training
        x = self.input_norm(self.embedding(tokens.T) if table is None else F.embedding(tokens.T, table))
        if training and rates.words:
            count = self.embedding.num_embeddings if table is None else len(table)
            x = x * keep_mask((count, 1), rates.words, x)[tokens.T]
        final_states = []
        for i, layer in enumerate(self.layers):
            x = dropout(x, rates.hidden if i else rates.input, training, rates.locked)
            x, final_state = layer(x, state[i] if state else None)
            final_states.append(final_state)
        features = dropout(self.output_norm(x), rates.output, training, rates.locked)
        if self.projection is not None:
            features = F.linear(features, self.projection.weight * PROJECTION_SCALE)
        return features, x, final_states

    def forward(self, tokens: Tensor, state: list[State] | None = None) -> tuple[Tensor, list[State]]:
        """Return the next token's log-probabilities [rows, time, vocabulary] and the new state."""
        features, _, state = self.read(tokens, state)
        return F.linear(features.transpose(0, 1), self.output.weight, self.bias).log_softmax(-1), state
