"""The evaluation loop that every task shares."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from paceline.engine import pytree
from paceline.engine.devices import device_of
from paceline.engine.ranks import Ranks
from paceline.engine.state import Sums, add_sums
from paceline.engine.stepper import as_sums, check_step_output
from paceline.engine.task import Batches


@contextlib.contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Enter eval mode without gradients. Each module's own mode is restored, since some may be frozen."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


def mean_totals(model: Any, batches: Batches, ranks: Ranks) -> dict[str, float | None]:
    """Return the mean of each of a task's metrics: its sum over all batches, divided by its count.

    Ranks take whole batches in turn, so nothing is padded or counted twice. Once a carry appears the
    batches depend on each other, and rank 0 takes them all. Every rank runs batch 0 to find out.
    """
    local_sums: Sums = {}
    carry, stateful = None, False
    with evaluating(model):
        for index in range(len(batches)):
            owner = 0 if stateful else index % ranks.count
            if index == 0 or owner == ranks.index:
                batch = pytree.to_device(pytree.as_tensors(batches.batch(0, index)), device_of(model))
                totals, carry = check_step_output(model.step(batch, carry))
                stateful = stateful or (index == 0 and carry is not None)
                if owner == ranks.index:
                    add_sums(local_sums, as_sums(totals))
    global_sums = add_sums({}, *ranks.gather(local_sums))
    return {name: total / count if count else None for name, (total, count) in global_sums.items()}
