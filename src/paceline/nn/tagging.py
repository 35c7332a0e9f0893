"""An encoder that gives a state for each token of a text, which it reads in overlapping windows."""

import torch
from torch import Tensor, nn

from paceline.nn.kernels.dropout import dropout
from paceline.nn.kernels.pooling import max_pool
from paceline.nn.sequences import BiLSTM

HIDDEN_WITH_WORD = (1.0, 0.8, 0.8, 0.6, 0.4, 0.4, 0.0, 0.0)
"""How often each of a token's features is hidden when the word is: long affixes mostly, its shape never."""
FEATURE_DROPOUT = 0.1
RARE_COUNT = 3.0
"""A feature that training has this often is hidden half of the time, so that unseen names are expected."""


class TokenEncoder(nn.Module):
    """Sums the embeddings of each token's features, adds any pretrained states, and runs BiLSTMs.

    Id 0 is padding, and the next ids stand for an unknown feature of each kind.
    """

    hiding: Tensor
    rarities: Tensor

    def __init__(
        self,
        counts: Tensor,
        embedding: int,
        hidden: int,
        layers: int,
        dropout: float,
        word_dropout: float,
        rate: float,
        backbone: nn.Module | None,
    ) -> None:
        """`counts` says how often training has each feature id."""
        super().__init__()
        self.features, self.backbone = nn.Embedding(len(counts), embedding, sparse=True), backbone
        self.features.rate_scale = rate  # type: ignore[assignment]
        nn.init.normal_(self.features.weight, std=0.1)
        inputs = embedding + getattr(backbone, "width", 0)
        self.layers = nn.ModuleList(BiLSTM(2 * hidden if i else inputs, hidden) for i in range(layers))
        self.width, self.dropout = 2 * hidden, dropout
        self.register_buffer("hiding", word_dropout * torch.tensor(HIDDEN_WITH_WORD), persistent=False)
        self.register_buffer("rarities", RARE_COUNT / (RARE_COUNT + counts), persistent=False)

    def train(self, mode: bool = True) -> "TokenEncoder":
        """Set the mode. A pretrained model gets no dropout, which is slow and gains little in a short run."""
        super().train(mode)
        if self.backbone:
            self.backbone.eval()
        return self

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the `states` [rows, tokens, width], and their maximum as the row's `vector`."""
        is_filled = inputs["tokens"][:, :, 0, 0] > 0  # [rows, windows]
        filled = is_filled.flatten().nonzero()[:, 0]

        def windows(part: str) -> Tensor:
            return inputs[part].flatten(0, 1).index_select(0, filled).long()

        ids = windows("tokens").transpose(0, 1)  # [time, windows, features]
        mask, x = ids[..., 0] > 0, self.features(self._hide(ids) if self.training else ids).sum(2)
        x = dropout(x, self.dropout, self.training)
        if self.backbone:
            states = self.backbone({"words": windows("subwords")})["states"]
            firsts = windows("firsts")[..., None].expand(-1, -1, states.shape[2])
            x = torch.cat([x, states.gather(1, firsts).transpose(0, 1).to(x.dtype)], 2)
        for layer in self.layers:
            x = dropout(layer(x, mask), self.dropout, self.training)
        counts, positions = is_filled.long().sum(1), inputs["positions"].long()
        indices = ((counts.cumsum(0) - counts) * ids.shape[0])[:, None] + (positions - 1).clamp(min=0)
        states = nn.functional.embedding(indices, x.transpose(0, 1).flatten(0, 1))
        return {"vector": max_pool(states.transpose(0, 1), (positions > 0).T), "states": states}

    def _hide(self, ids: Tensor) -> Tensor:
        """Replace features by the unknown ones: each by chance, and a word's together, more so if rare."""
        by_word = torch.rand((*ids.shape[:2], 1), device=ids.device)
        is_hidden = (by_word < self.hiding) | (by_word < self.rarities[ids])
        is_hidden |= torch.rand(ids.shape, device=ids.device) < FEATURE_DROPOUT
        return torch.where(is_hidden, torch.arange(1, 1 + ids.shape[2], device=ids.device), ids)
