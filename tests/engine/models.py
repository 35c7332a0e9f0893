"""Models that are small enough to check by hand."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

QUIET = {"machine.threads": 1, "machine.device": "cpu", "log.tensorboard": False}


class Line(nn.Module):
    """Least squares in float64. A row's `known` says which of its targets count."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.linspace(-1, 1, 6, dtype=torch.float64).view(3, 2))

    def step(self, batch, carry):
        errors = (batch["x"] @ self.weight - batch["y"]) * batch["known"]
        return {"loss": (errors.square().sum(), batch["known"].sum())}, None


def line_rows(count):
    chance = np.random.default_rng(0)
    known = (chance.random((count, 2)) < 0.6) | (np.arange(count) == 0)[:, None]
    return {"x": chance.normal(size=(count, 3)), "y": chance.normal(size=(count, 2)), "known": known}


def line_loss_and_gradient(weight, rows):
    errors = (rows["x"] @ weight - rows["y"]) * rows["known"]
    count = max(1, rows["known"].sum())
    return (errors**2).sum() / count, 2 * rows["x"].T @ errors / count


class Tied(nn.Module):
    """A language model that notes each step that begins without a carry."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.gru, self.output = nn.Embedding(7, 4), nn.GRU(4, 4), nn.Linear(4, 7)
        self.output.weight, self.fresh = self.embedding.weight, []

    def step(self, batch, carry):
        self.fresh.append(carry is None)
        states, last = self.gru(
            functional.dropout(self.embedding(batch[0].T), 0.1, self.training), carry and carry["last"]
        )
        loss = functional.cross_entropy(self.output(states).permute(1, 2, 0), batch[1], reduction="sum")
        return {"loss": (loss, batch[1].numel())}, {"last": last}


class Counter(nn.Module):
    """Plain SGD at a rate of 1 adds 1 to its weight in each step. Validation gives that weight's score."""

    def __init__(self, scores=()):
        super().__init__()
        self.weight, self.scores = nn.Parameter(torch.zeros(())), scores

    def step(self, batch, carry):
        if self.training:
            return {"loss": (-self.weight, 1)}, None
        return {"loss": (self.scores[round(float(self.weight)) - 1], 1)}, None


COUNTING = QUIET | {"train.optimizer": {"type": "sgd", "lr": 1.0}}
ONE_BATCH = [{"x": torch.zeros(1)}]
