"""One training step: the forward pass, the backward pass and the optimizer's update."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from paceline import notices, seeds
from paceline.config.training import Train
from paceline.engine import gradients, memory, pytree
from paceline.engine.devices import Placement
from paceline.engine.optimizers import Optimizer
from paceline.engine.ranks import Ranks, split_evenly
from paceline.engine.state import Sums, add_sums
from paceline.engine.task import Batch, Carry, Totals
from paceline.engine.torch_optimizer import TorchOptimizer
from paceline.errors import PacelineError

_WARN_ONLY = 1
_NO_KERNEL = " does not have a deterministic implementation"


class Stepper:
    """Runs training steps. It holds the model, the optimizer and each micro-batch's recurrent state."""

    def __init__(
        self,
        model: nn.Module,
        train: Train,
        placement: Placement,
        ranks: Ranks,
        optimizer: TorchOptimizer | None = None,
    ) -> None:
        if not any(parameter.requires_grad for parameter in model.parameters()):
            raise PacelineError("The model has no parameter to train. Unfreeze at least one.")
        self.model: Any = model.to(placement.device)
        self.train, self.placement, self.ranks = train, placement, ranks
        self.optimizer: Any = optimizer or Optimizer(train.optimizer, model)
        if optimizer:
            optimizer.load(optimizer.state)  # the model may just have moved to another device
        self.carries: list[Carry] = [None] * train.accumulate
        self.checks_on_device = placement.device.type == "cuda" and not optimizer
        # A forward pass changes running statistics, so a skipped step has to put them back.
        persistent = {id(tensor) for tensor in model.state_dict(keep_vars=True).values()}
        self._buffer_slots = [
            (module, name)
            for module in model.modules()
            for name, buffer in module.named_buffers(recurse=False)
            if id(buffer) in persistent
        ]
        self._buffers_before = [buffer.clone() for buffer in self.buffers()]
        self._carry_checked = False
        self._is_strict = True
        self._pending: list[tuple[list[Totals], bool | Tensor]] = []

    def buffers(self) -> list[Tensor]:
        """Return the persistent buffers. They are looked up each time, since a module may replace one."""
        return [module._buffers[name].detach() for module, name in self._buffer_slots]  # type: ignore[union-attr]

    def forget_carry(self) -> None:
        """Reset the recurrent state."""
        self.carries = [None] * self.train.accumulate

    def step(self, batch: Batch, step: int, rate_factor: float) -> None:
        """Train on one batch, at `rate_factor` times the peak rate. `read_results` returns the metrics."""
        if self._buffer_slots:
            torch._foreach_copy_(self._buffers_before, self.buffers())
        totals = self.backward(batch, step)
        self._pending.append((totals, self.update(totals, rate_factor)))

    def forward(self, rows: Batch, carry: Carry) -> tuple[Totals, Carry]:
        with self.placement.autocast():
            return check_step_output(self.model.step(pytree.to_device(rows, self.placement.device), carry))

    def backward(self, batch: Batch, step: int) -> list[Totals]:
        """Accumulate the gradients of this rank's micro-batches, and return each one's totals."""
        with self.placement.float32():
            if self.placement.device.type == "cuda" and torch.get_deterministic_debug_mode() == _WARN_ONLY:
                return self._accumulate_deterministically(batch, step)
            return self._accumulate(batch, step)

    def _accumulate_deterministically(self, batch: Batch, step: int) -> list[Totals]:
        """Accumulate in torch's strict mode, where `machine.deterministic` has set the warn-only one.

        Fused attention takes its deterministic backward pass only in the strict mode. That mode refuses the
        few operations without such a kernel, so a model that has one repeats the step and goes on in the
        warn-only mode, with plain attention.
        """
        if self._is_strict:
            carries = list(self.carries)
            torch.set_deterministic_debug_mode("error")
            try:
                return self._accumulate(batch, step)
            except RuntimeError as error:
                operation, found, _ = str(error).partition(_NO_KERNEL)
                if not found:
                    raise
            finally:
                torch.set_deterministic_debug_mode("warn")
            notices.warn(
                f"torch has no deterministic CUDA kernel for {operation}, so this run may not repeat "
                "exactly. machine.deterministic=false trains it faster."
            )
            self._is_strict, self.carries = False, carries
            for parameter in self.optimizer.parameters:
                parameter.grad = None
            self._restore_buffers()
        with sdpa_kernel(SDPBackend.MATH):
            return self._accumulate(batch, step)

    def _accumulate(self, batch: Batch, step: int) -> list[Totals]:
        results: list[Totals] = []
        for i, (start, rows) in enumerate(self._micro_batches(batch)):
            self.placement.seed(seeds.derive(self.train.seed, "step", step, start))
            with memory.explain_out_of_memory(functools.partial(self._suggest_accumulation, rows)):
                totals, carry = self.forward(rows, self.carries[i])
                _backpropagate(*totals["loss"])
            if carry is not None and not self._carry_checked:
                pytree.flatten(carry, [])  # refuses now what the first checkpoint would refuse later
                self._carry_checked = True
            self.carries[i] = _detach(carry)
            results.append(_detach(totals))
        return results

    def update(self, totals: list[Totals], rate_factor: float) -> bool | Tensor:
        """Apply the gradient unless it or the loss is not finite, and return whether it was applied."""
        parameters = self.optimizer.parameters
        loss, count = totals[0]["loss"] if totals else (0.0, 0)
        for more in totals[1:]:
            loss, count = loss + more["loss"][0], count + more["loss"][1]
        if self.ranks.count > 1:
            extras = torch.stack([self._on_device(loss), self._on_device(count)])
            loss, count = gradients.add_over_ranks(parameters, extras, self.ranks)
        values, any_sparse = gradients.gradient_values(parameters)
        # A sparse gradient has made the host wait already.
        update = self._update_on_device if self.checks_on_device and not any_sparse else self._update_on_host
        applied = update(values, loss, count, rate_factor)
        for parameter in parameters:
            parameter.grad = None
        return applied

    def read_results(self) -> list[tuple[Sums, bool]]:
        """Return each pending step's global sums, and whether it was applied. This waits for a GPU."""
        by_rank = self.ranks.gather([[as_sums(part) for part in totals] for totals, _ in self._pending])
        results = [
            (add_sums({}, *(part for steps in by_rank for part in steps[i])), bool(applied))
            for i, (_, applied) in enumerate(self._pending)
        ]
        self._pending.clear()
        return results

    def _update_on_host(self, values: list[Tensor], loss: Any, count: Any, rate_factor: float) -> bool:
        """Clip the gradients and step the optimizer. Return False instead if a value is not finite."""
        scale = 1 / float(count) if count > 0 else 1.0
        norm = gradients.norm_on_host(values) * scale
        if not (math.isfinite(norm) and math.isfinite(loss)):
            self._restore_buffers()
            self.forget_carry()
            return False
        if self.train.clip and norm > self.train.clip:
            scale *= self.train.clip / norm
        self.optimizer.update(rate_factor, scale)
        return True

    def _update_on_device(self, values: list[Tensor], loss: Any, count: Any, rate_factor: float) -> Tensor:
        """Clip and apply the gradient, masking a non-finite step on the GPU so the host need not wait."""
        loss, count = self._on_device(loss), self._on_device(count)
        scale = 1 / torch.where(count > 0, count, 1.0)
        norm = gradients.norm_on_device(values) * scale
        finite = (norm + loss).isfinite()
        if self.train.clip:
            scale = scale * (self.train.clip / norm).clamp(max=1.0)
        self.optimizer.update(rate_factor, scale, skip=(~finite).float())
        for buffer, before in zip(self.buffers(), self._buffers_before, strict=True):
            buffer.copy_(torch.where(finite, buffer, before))
        self.carries = pytree.map_leaves(lambda state: torch.where(finite, state, 0), self.carries)
        return finite

    def _restore_buffers(self) -> None:
        if self._buffer_slots:
            torch._foreach_copy_(self.buffers(), self._buffers_before)

    def _on_device(self, value: Tensor | float) -> Tensor:
        if isinstance(value, Tensor):
            return value.to(self.placement.device, torch.float32)
        return torch.full((), float(value), device=self.placement.device)

    def _suggest_accumulation(self, rows: Batch) -> str | None:
        """Return advice to raise `train.accumulate`, or None if the micro-batch is already a single row."""
        if not any(leaf.ndim and len(leaf) > 1 for leaf in pytree.leaves(pytree.by_rows(rows))):
            return None
        return (
            f"Repeat the command with train.accumulate={2 * self.train.accumulate}: each step keeps its "
            "whole batch, but takes half as many rows at a time. The run resumes from its last checkpoint."
        )

    def _micro_batches(self, batch: Batch) -> list[tuple[int, Batch]]:
        """Return this rank's slices of the global batch, each with the index of its first row."""
        slices = self.train.accumulate
        if slices * self.ranks.count == 1:
            return [(0, batch)]
        ranges = split_evenly(pytree.count_rows(batch), slices * self.ranks.count)
        local_ranges = ranges[self.ranks.index * slices : (self.ranks.index + 1) * slices]
        return [
            (start, pytree.slice_rows(batch, start, stop)) for start, stop in local_ranges if stop > start
        ]


def _backpropagate(loss: Tensor | float, count: Tensor | float) -> None:
    if isinstance(loss, Tensor) and loss.requires_grad:
        loss.backward()
    elif count:  # a slice with no labels may well return a plain zero
        raise PacelineError(
            'The sum that step() returned under "loss" does not depend on the weights. Return the '
            "tensor itself, without .item() or .detach()."
        )


def check_step_output(outcome: Any) -> tuple[Totals, Carry]:
    """Return the result of a task's `step`, or raise an error if it has the wrong form."""
    if isinstance(outcome, tuple) and len(outcome) == 2 and isinstance(outcome[0], Mapping):
        pairs = outcome[0].values()
        if "loss" in outcome[0] and all(
            isinstance(pair, tuple | list) and len(pair) == 2 and getattr(pair[0], "ndim", 0) == 0
            for pair in pairs
        ):
            return outcome
    raise PacelineError(
        'step() must return ({"loss": (sum, count), ...}, carry), where each sum is a single number. '
        "Sum the loss instead of averaging it, and return None as the carry if there is none."
    )


def as_sums(totals: Totals) -> Sums:
    return {name: [float(total), float(count)] for name, (total, count) in totals.items()}


def _detach(tree: Any) -> Any:
    return pytree.map_leaves(lambda leaf: leaf.detach() if isinstance(leaf, Tensor) else leaf, tree)
