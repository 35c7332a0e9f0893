"""The training task of predicting the next token with a recurrent network."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paceline.arrays import UNSLICED
from paceline.config.language import Recurrent
from paceline.engine.task import Batch, Carry, Totals
from paceline.nn.kernels.pooling import MASKED
from paceline.nn.kernels.softmax_loss import softmax_loss
from paceline.nn.language import Dropouts, LanguageNetwork

SAMPLE_MULTIPLE = 32
"""The sampled words are padded to a multiple of this, since oneDNN compiles a kernel for each new shape."""


class LanguageTask(nn.Module):
    def __init__(self, model: Recurrent, counts: np.ndarray) -> None:
        """`counts` holds each token's training frequency, from which the output bias can start."""
        super().__init__()
        self.settings = model
        self.network = LanguageNetwork(
            len(counts),
            kind=model.type,
            embedding=model.embedding or model.hidden,
            hidden=model.hidden,
            layers=model.layers,
            tied=model.tied,
            normalize=model.normalize,
            sparse=model.sparse,
            dropouts=Dropouts(
                input=model.dropout if model.input_dropout is None else model.input_dropout,
                hidden=model.dropout if model.hidden_dropout is None else model.hidden_dropout,
                output=model.dropout,
                words=model.embedding_dropout,
                weights=model.weight_drop,
                locked=model.locked_dropout,
            ),
        )
        if model.init:
            for parameter in self.parameters():
                nn.init.uniform_(parameter, -model.init, model.init)
        else:
            unigram_probs = (counts + 1) / (counts + 1).sum()
            self.network.bias.data.copy_(torch.from_numpy(np.log(unigram_probs)))

    def step(self, batch: Batch, carry: Carry) -> tuple[Totals, Carry]:
        """Return the summed loss and the new state. A batch with sampled words uses a sampled softmax."""
        network, targets = self.network, batch["targets"].T.flatten()
        table, weight, bias = None, network.output.weight, network.bias.view(-1)
        if sample := batch.get(UNSLICED):
            table = network.embedding(sample["words"])
            weight = table if self.settings.tied else network.output(sample["words"])
            bias = bias.index_select(0, sample["words"]) - sample["log_inclusion_probs"]
            padding = -len(bias) % SAMPLE_MULTIPLE
            weight, bias = F.pad(weight, (0, 0, 0, padding)), F.pad(bias, (0, padding), value=MASKED)
        features, hidden, carry = network.read(batch["tokens"], carry, table)
        loss, count = softmax_loss(features.flatten(0, 1), weight, bias, targets), len(targets)
        if self.training and (self.settings.activation_penalty or self.settings.slowness_penalty):
            penalized = loss + count * self._compute_penalty(features, hidden)
            return {"loss": (penalized, count), "cross_entropy": (loss, count)}, carry
        return {"loss": (loss, count)}, carry

    def _compute_penalty(self, features: Tensor, hidden: Tensor) -> Tensor:
        """Return AWD-LSTM's penalties on large activations and on their change between time steps."""
        penalty = self.settings.activation_penalty * features.square().mean()
        if len(hidden) > 1:
            penalty = penalty + self.settings.slowness_penalty * (hidden[1:] - hidden[:-1]).square().mean()
        return penalty
