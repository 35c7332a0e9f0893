"""SGD, AdamW and Muon.

They call torch's fused kernels directly. Building a `torch.optim` optimizer imports the compiler stack, which
doubles the start-up time, and it could not fold the gradient's scale into the update.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from paceline.config.training import AdamW, Muon, OptimizerSettings, Sgd
from paceline.engine import precision

MAX_STACKED_ELEMENTS = 1 << 17
"""The most elements that a matrix may have to be stacked. A larger one gains nothing from batched calls."""
FLUSH_EVERY, NEGLIGIBLE = 100, 1e-30
"""Moments fade where there is no gradient, and some CPUs take twenty times as long on subnormal numbers."""

Scale = float | Tensor
ParameterEntry = tuple[str, Tensor, Tensor]  # name, parameter, gradient


@dataclass(frozen=True)
class ParameterGroup:
    """The properties shared by parameters that are updated alike."""

    rate_scale: float
    is_matrix: bool
    is_hidden: bool


@dataclass(frozen=True)
class _Update:
    """The rate, weight decay, gradient scale and skip flag with which one group is updated."""

    lr: float
    decay: float
    scale: Scale
    skip: Tensor | None

    def fused_arguments(self, gradients: list[Tensor]) -> dict[str, Any]:
        """Return the keywords that the fused kernels share, after scaling `gradients` if they cannot."""
        divisor = None
        if isinstance(self.scale, Tensor) or gradients[0].is_cpu:
            divisor = torch.as_tensor(1 / self.scale)
        else:
            torch._foreach_mul_(gradients, self.scale)
        rates = {"lr": self.lr, "weight_decay": self.decay}
        return rates | {"grad_scale": divisor, "found_inf": self.skip, "maximize": False}


class Optimizer:
    """Updates a model's trainable parameters with SGD, AdamW or Muon."""

    def __init__(self, settings: OptimizerSettings, model: nn.Module) -> None:
        self.settings = settings
        self.groups: dict[ParameterGroup, list[tuple[str, Tensor]]] = {}
        for name, parameter, group in _group_parameters(model):
            self.groups.setdefault(group, []).append((name, parameter))
        self.parameters = [parameter for entries in self.groups.values() for _, parameter in entries]
        self.state: dict[str, Tensor] = {"updates": torch.zeros((), device=self.parameters[0].device)}

    def load(self, state: dict[str, Tensor]) -> None:
        by_name = {name: parameter for entries in self.groups.values() for name, parameter in entries}
        for key, saved in state.items():
            parameter = by_name.get(key.partition("/")[2])
            if parameter is not None and parameter.shape == saved.shape:
                # Fused kernels need the parameter's own memory layout.
                self.state[key] = torch.empty_like(parameter, requires_grad=False).copy_(saved)
            else:
                self.state[key] = saved.to(self.parameters[0].device, copy=True)

    @torch.no_grad()
    def update(self, factor: float, scale: Scale, skip: Tensor | None = None) -> None:
        """Step at `factor` times the peak rate, along the gradients times `scale`.

        `skip` is 1.0 on the device if nothing may change; with it, the host need not wait to learn that.
        """
        settings = self.settings
        self.state["updates"] += 1 if skip is None else 1 - skip
        for group, parameters in self.groups.items():
            entries = [(name, p, p.grad) for name, p in parameters if p.grad is not None]
            uses_adamw = isinstance(settings, Muon) and not group.is_hidden
            lr = factor * group.rate_scale * (settings.adamw_lr if uses_adamw else settings.lr)  # type: ignore[union-attr]
            update = _Update(lr, settings.weight_decay if group.is_matrix else 0.0, scale, skip)
            if isinstance(settings, Sgd):
                self._step_sgd(settings, entries, update)
            elif isinstance(settings, Muon) and group.is_hidden:
                self._step_muon(settings, entries, update)
            else:
                self._step_adamw(settings, entries, update)
        if self.state["updates"].is_cpu and int(self.state["updates"]) % FLUSH_EVERY == 0:
            for moment in self.state.values():
                moment.masked_fill_(moment.abs() < NEGLIGIBLE, 0.0)

    def _state_tensors(self, kind: str, entries: list[ParameterEntry]) -> list[Tensor]:
        return [self._state_tensor(kind, name, parameter) for name, parameter, _ in entries]

    def _state_tensor(self, kind: str, name: str, like: Tensor) -> Tensor:
        """Return a parameter's optimizer state of the given kind, creating it as zeros on first use."""
        key = f"{kind}/{name}"
        if key not in self.state:
            self.state[key] = torch.zeros_like(like)
        return self.state[key]

    def _step_sgd(self, sgd: Sgd, entries: list[ParameterEntry], update: _Update) -> None:
        if update.skip is None and not sgd.momentum and not update.decay:
            for _, parameter, gradient in entries:
                parameter.add_(gradient, alpha=-update.lr * float(update.scale))
        elif entries:
            gradients = [gradient.to_dense() for _, _, gradient in entries]
            torch._fused_sgd_(
                [parameter for _, parameter, _ in entries],
                gradients,
                self._state_tensors("velocity", entries) if sgd.momentum else [],
                momentum=sgd.momentum,
                dampening=0.0,
                nesterov=sgd.nesterov,
                is_first_step=False,
                **update.fused_arguments(gradients),
            )

    def _step_adamw(self, adam: AdamW | Muon, entries: list[ParameterEntry], update: _Update) -> None:
        (beta1, beta2), eps = adam.betas, adam.eps if isinstance(adam, AdamW) else 1e-8
        if dense := [entry for entry in entries if not entry[2].is_sparse]:
            parameters, gradients = [entry[1] for entry in dense], [entry[2] for entry in dense]
            means, squares = self._state_tensors("mean", dense), self._state_tensors("square", dense)
            steps = [self.state["updates"]] * len(dense)
            options = update.fused_arguments(gradients)
            options.update(beta1=beta1, beta2=beta2, eps=eps, amsgrad=False)
            torch._fused_adamw_(parameters, gradients, means, squares, [], steps, **options)
        for entry in entries:
            if entry[2].is_sparse:
                self._step_sparse_adam(entry, update, beta2, eps)

    def _step_sparse_adam(self, entry: ParameterEntry, update: _Update, beta: float, eps: float) -> None:
        """Update only the rows with a gradient, by Adam with no momentum and one second moment per row."""
        name, table, gradient = entry
        rows, values = gradient.indices()[0], gradient.values()
        lr, decay, scale = update.lr, update.decay, float(update.scale)
        squares = self._state_tensor("row_square", name, table.view(len(table), -1)[:, 0])
        last_used = self._state_tensor("row_step", name, squares)
        now = self.state["updates"]
        # The moment decays for the steps in which the row's gradient was zero, as it does in dense Adam.
        square = squares[rows] * beta ** (now - last_used[rows])
        flat = values.reshape(len(rows), table[0].numel())
        square += torch.linalg.vector_norm(flat, dim=1).square() * ((1 - beta) * scale**2 / flat.shape[1])
        squares[rows], last_used[rows] = square, now
        size = (-lr * scale) / ((square / (1 - beta**now)).sqrt() + eps)
        updated = table.index_select(0, rows)
        if decay:
            updated *= 1 - lr * decay
        updated.view_as(flat).addcmul_(flat, size[:, None])
        table.index_copy_(0, rows, updated)

    def _step_muon(self, muon: Muon, entries: list[ParameterEntry], update: _Update) -> None:
        """Apply Muon. Small matrices of one shape, such as those of the folds, are updated as one stack."""
        stacks: dict[object, list[ParameterEntry]] = {}
        lr, decay, skip = update.lr, update.decay, update.skip
        for entry in entries:
            key = entry[1].shape if entry[1].numel() <= MAX_STACKED_ELEMENTS else entry[0]
            stacks.setdefault(key, []).append(entry)
        for stack in stacks.values():
            parameters = [parameter for _, parameter, _ in stack]
            velocities = self._state_tensors("velocity", stack)
            # Tall matrices step further, so that every output's weights move by about `lr`.
            size = lr * max(1.0, len(parameters[0]) / parameters[0][0].numel()) ** 0.5
            directions = torch.stack([gradient.to_dense() for _, _, gradient in stack]).mul_(update.scale)
            if skip is None:
                torch._foreach_mul_(velocities, muon.momentum)
                torch._foreach_add_(velocities, parts := directions.unbind())
                torch._foreach_add_(parts, velocities, alpha=muon.momentum)
                changes = orthogonalize(directions.flatten(2), muon.iterations).reshape(directions.shape)
                if decay:
                    torch._foreach_mul_(parameters, 1 - lr * decay)
                torch._foreach_add_(parameters, changes.unbind(), alpha=-size)
            else:
                before, weights = torch.stack(velocities), torch.stack(parameters)
                moved = torch.add(directions, before, alpha=muon.momentum)
                directions.add_(moved, alpha=muon.momentum)
                changes = orthogonalize(directions.flatten(2), muon.iterations).reshape(directions.shape)
                stepped = torch.where(skip > 0, weights, weights * (1 - lr * decay) - size * changes)
                torch._foreach_copy_(velocities, torch.where(skip > 0, before, moved).unbind())
                torch._foreach_copy_(parameters, stepped.unbind())


def orthogonalize(matrices: Tensor, iterations: int) -> Tensor:
    """Push each matrix's singular values towards 1 with Jordan's quintic Newton-Schulz iteration."""
    with precision.float32_mode_for(matrices):
        return _iterate_newton_schulz(matrices, iterations)


def _iterate_newton_schulz(matrices: Tensor, iterations: int) -> Tensor:
    x = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-12)
    # Products of a dead unit's decaying values would be subnormal.
    torch.ops.aten.hardshrink(x, 1e-8, out=x)
    # A square one counts as tall, since BLAS is faster when the transposed factor is on the left.
    wide = x.shape[1] < x.shape[2]
    if max(x.shape[1:]) < 2 * min(x.shape[1:]):
        for _ in range(iterations):
            factor = _newton_schulz_factor(torch.bmm(x, x.mT) if wide else torch.bmm(x.mT, x))
            x = torch.bmm(factor, x) if wide else torch.bmm(x, factor)
        return x
    # For a long matrix it is cheaper to iterate on the small square and apply the product once.
    gram = torch.bmm(x, x.mT) if wide else torch.bmm(x.mT, x)
    product = factor = _newton_schulz_factor(gram)
    for _ in range(iterations - 1):
        gram = torch.bmm(torch.bmm(factor, gram), factor)
        product = torch.bmm(factor := _newton_schulz_factor(gram), product)
    return torch.bmm(product, x) if wide else torch.bmm(x, product.mT)


def _newton_schulz_factor(gram: Tensor) -> Tensor:
    """Return the polynomial of the Gram matrix by which one Newton-Schulz step multiplies."""
    factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
    factor.diagonal(0, 1, 2).add_(3.4445)
    return factor


def _group_parameters(model: nn.Module) -> Iterator[tuple[str, Tensor, ParameterGroup]]:
    """Yield each trainable parameter once, with its group. A matrix tied to an embedding is not hidden."""
    embeddings = {id(m.weight) for m in model.modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag)}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            path = name.split(".")[:-1]
            owners = [model.get_submodule(".".join(path[:depth])) for depth in range(len(path) + 1)]
            rate_scale = math.prod(getattr(owner, "rate_scale", 1.0) for owner in owners)
            hidden = id(parameter) not in embeddings and all(getattr(o, "is_hidden", True) for o in owners)
            is_matrix = parameter.ndim >= 2
            yield name, parameter, ParameterGroup(rate_scale, is_matrix, hidden and is_matrix)
