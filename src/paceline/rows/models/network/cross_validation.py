"""One network for each fit of a folding, trained side by side on the same batches."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from paceline.engine.task import Batch, Carry, Totals
from paceline.rows.data.folds import Folding
from paceline.rows.models.network import stacked
from paceline.rows.models.network.task import SupervisedTask

_AVERAGED = ("/scores", "/contrast")


class Mean(nn.Module):
    """Predicts as some networks together. What cannot be averaged, such as attention, is the first's."""

    def __init__(self, copies: Sequence[SupervisedTask]) -> None:
        super().__init__()
        self.copies = nn.ModuleList(copies)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        first = self.copies[0](batch)
        frozen = {name: value for name, value in first.items() if name.endswith("/features")}
        others = [copy(batch | frozen) for copy in self.copies[1:]]
        return {
            name: sum((own[name] for own in others), value) / len(self.copies)
            if name.endswith(_AVERAGED)
            else value
            for name, value in first.items()
        }


class FoldedTask(nn.Module):
    """The first delivered network's tensors have the names that they would have alone."""

    learns: Tensor

    def __init__(self, build: Callable[[], SupervisedTask], folding: Folding) -> None:
        super().__init__()
        self.copies, self._delivered = [build() for _ in range(folding.fits)], folding.delivered
        first = self.copies[folding.delivered[0]]
        for name, part in first.named_children():
            self.add_module(name, part)
        self.folds = nn.ModuleDict({str(i): own for i, own in enumerate(self.copies) if own is not first})
        self._stacks = stacked.can_stack(first)
        self.register_buffer("learns", torch.from_numpy(folding.learns).float(), persistent=False)

    def train(self, mode: bool = True) -> "FoldedTask":
        self.training = mode
        for copy in self.copies:
            copy.train(mode)
        return self

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.mean_of(self._delivered)(batch)

    def embed(self, batch: Batch) -> Tensor:
        """Each network has a space of its own, so there is no mean to take."""
        return self.copies[self._delivered[0]].embed(batch)

    def mean_of(self, fits: Sequence[int]) -> nn.Module:
        return Mean([self.copies[fit] for fit in fits])

    def step(self, batch: Batch, carry: Carry) -> tuple[Totals, Carry]:
        """Rows that a network must not learn from weigh nothing, so that shapes do not depend on the data."""
        learns = self.learns[:, batch["parts"]]
        totals = (
            stacked.totals(self.copies, batch, learns) if self._stacks else self._one_by_one(batch, learns)
        )
        # The logged loss is the mean over networks, but each should step as far as it would alone.
        loss, count = totals["loss"]
        totals["loss"] = loss + (len(self.copies) - 1) * (loss - loss.detach()), count
        return totals, None

    def _one_by_one(self, batch: Batch, learns: Tensor) -> dict[str, tuple[Any, Any]]:
        totals: dict[str, tuple[Any, Any]] = {}
        # On a CPU, an image costs far more than a new shape does.
        skips_rows = learns.device.type == "cpu" and any(name.endswith("/pixels") for name in batch)
        for copy, own in zip(self.copies, learns, strict=True):
            shares = {name: array * own for name, array in batch.items() if name.endswith("/share")}
            weighted = batch | shares
            if skips_rows and len(rows := own.nonzero()[:, 0]) > 1:
                weighted = {name: array[rows] for name, array in weighted.items()}
            for name, (total, count) in copy.step(weighted, None)[0].items():
                before = totals.get(name, (0.0, 0.0))
                totals[name] = before[0] + total, before[1] + (own.sum() if name == "loss" else count)
        return totals


def network_for(build: Callable[[], SupervisedTask], folding: Folding) -> SupervisedTask | FoldedTask:
    return build() if folding.fits == 1 else FoldedTask(build, folding)
