"""Cross-validation that trains one network for each fold, side by side on the same batches."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from paceline.engine.task import Batch, Carry, Totals
from paceline.rows.data.folds import FoldScheme
from paceline.rows.models.network import stacked
from paceline.rows.models.network.task import SupervisedTask

_AVERAGED_OUTPUTS = ("/scores", "/contrast")


class AveragedNetworks(nn.Module):
    """Averages several networks' logits. Other outputs, such as attention, come from the first network."""

    def __init__(self, copies: Sequence[SupervisedTask]) -> None:
        super().__init__()
        self.copies = nn.ModuleList(copies)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        batches = [batch] * len(self.copies)
        if len(batches) > 1 and "numbers" in batch:  # one wide look-up is far faster than several narrow ones
            encoders = [network.get_submodule("encoders.numbers") for network in self.copies]
            vectors = stacked.run_encoders(encoders, batch)
            batches = [batch | {"embedded_numbers": vectors[i]} for i in range(len(batches))]
        first = self.copies[0](batches[0])
        frozen = {name: value for name, value in first.items() if name.endswith("/features")}
        others = [self.copies[i](batches[i] | frozen) for i in range(1, len(batches))]
        return {
            name: sum((outputs[name] for outputs in others), value) / len(self.copies)
            if name.endswith(_AVERAGED_OUTPUTS)
            else value
            for name, value in first.items()
        }


class CrossValidatedTask(nn.Module):
    """Trains all folds' networks together, and predicts with those that the run delivers.

    The first delivered network's tensors have the same names as in a single `SupervisedTask`.
    """

    train_mask: Tensor

    def __init__(self, build: Callable[[], SupervisedTask], folding: FoldScheme) -> None:
        super().__init__()
        self.copies, self._delivered = [build() for _ in range(folding.fits)], folding.delivered
        first = self.copies[folding.delivered[0]]
        for name, child in first.named_children():
            self.add_module(name, child)
        self.folds = nn.ModuleDict(
            {str(i): network for i, network in enumerate(self.copies) if network is not first}
        )
        self._stacks = stacked.can_stack(first)
        self.register_buffer("train_mask", torch.from_numpy(folding.train_mask).float(), persistent=False)

    def train(self, mode: bool = True) -> "CrossValidatedTask":
        self.training = mode
        for network in self.copies:
            network.train(mode)
        return self

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.mean_of(self._delivered)(batch)

    def embed(self, batch: Batch) -> Tensor:
        """Return the first final network's embeddings, since different networks' cannot be averaged."""
        return self.copies[self._delivered[0]].embed(batch)

    def mean_of(self, fits: Sequence[int]) -> nn.Module:
        """Return a module that averages the networks with these indices."""
        return AveragedNetworks([self.copies[fit] for fit in fits])

    def step(self, batch: Batch, carry: Carry) -> tuple[Totals, Carry]:
        """Return the summed losses. Held-out rows get zero weight, so shapes do not depend on the data."""
        train_mask = self.train_mask[:, batch["parts"]]
        totals = (
            stacked.compute_stacked_losses(self.copies, batch, train_mask)
            if self._stacks
            else self._step_each(batch, train_mask)
        )
        # The logged loss is the mean over networks, but each should step as far as it would alone.
        loss, count = totals["loss"]
        totals["loss"] = loss + (len(self.copies) - 1) * (loss - loss.detach()), count
        return totals, None

    def _step_each(self, batch: Batch, train_mask: Tensor) -> dict[str, tuple[Any, Any]]:
        """Step each network in turn and sum the losses, for networks that cannot be stacked."""
        totals: dict[str, tuple[Any, Any]] = {}
        # On a CPU, an image costs far more than a new shape does.
        skips_rows = train_mask.device.type == "cpu" and any(name.endswith("/pixels") for name in batch)
        for network, row_mask in zip(self.copies, train_mask, strict=True):
            row_weights = {name: array * row_mask for name, array in batch.items() if name.endswith("/share")}
            weighted = batch | row_weights
            if skips_rows and len(rows := row_mask.nonzero()[:, 0]) > 1:
                weighted = {name: array[rows] for name, array in weighted.items()}
            for name, (total, count) in network.step(weighted, None)[0].items():
                running = totals.get(name, (0.0, 0.0))
                totals[name] = running[0] + total, running[1] + (row_mask.sum() if name == "loss" else count)
        return totals


def build_network(
    build: Callable[[], SupervisedTask], folding: FoldScheme
) -> SupervisedTask | CrossValidatedTask:
    """Build a single network, or one for each fit if the run is cross-validated."""
    return build() if folding.fits == 1 else CrossValidatedTask(build, folding)
