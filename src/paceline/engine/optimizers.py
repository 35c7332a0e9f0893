"""SGD, AdamW and Muon.

They call torch's fused kernels directly. Building a `torch.optim` optimizer imports the compiler stack, which
doubles the start-up time, and it could not fold the gradient's scale into the update.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from paceline.config.training import AdamW, Muon, OptimizerSettings, Sgd

MOST_STACKED = 1 << 17
"""Numbers in a matrix. A larger one gains nothing from sharing its calls."""
FLUSH_EVERY, NEGLIGIBLE = 100, 1e-30
"""Moments fade where there is no gradient, and some CPUs take twenty times as long on subnormal numbers."""

Scale = float | Tensor
Member = tuple[str, Tensor, Tensor]  # name, parameter, gradient


@dataclass(frozen=True)
class Group:
    """Parameters that are updated alike."""

    rate_scale: float
    is_matrix: bool
    is_hidden: bool


class Optimizer:
    def __init__(self, settings: OptimizerSettings, model: nn.Module) -> None:
        self.settings = settings
        self.groups: dict[Group, list[tuple[str, Tensor]]] = {}
        for name, parameter, group in _grouped(model):
            self.groups.setdefault(group, []).append((name, parameter))
        self.parameters = [parameter for members in self.groups.values() for _, parameter in members]
        self.state: dict[str, Tensor] = {"updates": torch.zeros((), device=self.parameters[0].device)}

    def load(self, state: dict[str, Tensor]) -> None:
        by_name = {name: parameter for members in self.groups.values() for name, parameter in members}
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
            members = [(name, p, p.grad) for name, p in parameters if p.grad is not None]
            rate = factor * group.rate_scale
            decay = settings.weight_decay if group.is_matrix else 0.0
            if isinstance(settings, Sgd):
                self._sgd(settings, members, rate * settings.lr, decay, scale, skip)
            elif isinstance(settings, Muon) and group.is_matrix and group.is_hidden:
                self._muon(settings, members, rate * settings.lr, decay, scale, skip)
            else:
                lr = rate * (settings.adamw_lr if isinstance(settings, Muon) else settings.lr)
                self._adamw(settings, [m for m in members if not m[2].is_sparse], lr, decay, scale, skip)
                for member in members:
                    if member[2].is_sparse:
                        self._used_rows(settings, member, lr, decay, float(scale))
        if self.state["updates"].is_cpu and int(self.state["updates"]) % FLUSH_EVERY == 0:
            for own in self.state.values():
                own.masked_fill_(own.abs() < NEGLIGIBLE, 0.0)

    def _slot(self, kind: str, name: str, like: Tensor) -> Tensor:
        key = f"{kind}/{name}"
        if key not in self.state:
            self.state[key] = torch.zeros_like(like)
        return self.state[key]

    def _sgd(
        self, sgd: Sgd, members: list[Member], lr: float, decay: float, scale: Scale, skip: Tensor | None
    ) -> None:
        if skip is None and not sgd.momentum and not decay:
            for _, parameter, gradient in members:
                parameter.add_(gradient, alpha=-lr * float(scale))
        elif members:
            gradients = [gradient.to_dense() for _, _, gradient in members]
            torch._fused_sgd_(
                [parameter for _, parameter, _ in members],
                gradients,
                [self._slot("velocity", name, p) for name, p, _ in members] if sgd.momentum else [],
                weight_decay=decay,
                momentum=sgd.momentum,
                lr=lr,
                dampening=0.0,
                nesterov=sgd.nesterov,
                maximize=False,
                is_first_step=False,
                grad_scale=_divisor(gradients, scale),
                found_inf=skip,
            )

    def _adamw(
        self,
        adam: AdamW | Muon,
        members: list[Member],
        lr: float,
        decay: float,
        scale: Scale,
        skip: Tensor | None,
    ) -> None:
        if not members:
            return
        gradients = [gradient for _, _, gradient in members]
        torch._fused_adamw_(
            [parameter for _, parameter, _ in members],
            gradients,
            [self._slot("mean", name, parameter) for name, parameter, _ in members],
            [self._slot("square", name, parameter) for name, parameter, _ in members],
            [],
            [self.state["updates"]] * len(members),
            lr=lr,
            beta1=adam.betas[0],
            beta2=adam.betas[1],
            weight_decay=decay,
            eps=adam.eps if isinstance(adam, AdamW) else 1e-8,
            amsgrad=False,
            maximize=False,
            grad_scale=_divisor(gradients, scale),
            found_inf=skip,
        )

    def _used_rows(self, adam: AdamW | Muon, member: Member, lr: float, decay: float, scale: float) -> None:
        """Adam without momentum and with one second moment a row, so a step costs only the rows it used."""
        name, table, gradient = member
        rows, values = gradient.indices()[0], gradient.values()
        beta, eps = adam.betas[1], adam.eps if isinstance(adam, AdamW) else 1e-8
        squares = self._slot("row_square", name, table.view(len(table), -1)[:, 0])
        last_used = self._slot("row_step", name, squares)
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

    def _muon(
        self, muon: Muon, members: list[Member], lr: float, decay: float, scale: Scale, skip: Tensor | None
    ) -> None:
        """Small matrices of one shape, such as those of a run's folds, are stepped as one stack."""
        stacks: dict[object, list[Member]] = {}
        for member in members:
            stacks.setdefault(member[1].shape if member[1].numel() <= MOST_STACKED else member[0], []).append(
                member
            )
        for stack in stacks.values():
            parameters = [parameter for _, parameter, _ in stack]
            velocities = [self._slot("velocity", name, parameter) for name, parameter, _ in stack]
            gradients = [own.to_dense() for _, _, own in stack]
            # Tall matrices step further, so that every output's weights move by about `lr`.
            size = lr * max(1.0, len(parameters[0]) / parameters[0][0].numel()) ** 0.5
            directions = torch.stack(gradients).mul_(scale)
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
    x = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-12)
    # Products of a dead unit's fading numbers would be subnormal.
    torch.ops.aten.hardshrink(x, 1e-8, out=x)
    # A square one counts as tall, since BLAS is faster when the transposed factor is on the left.
    wide = x.shape[1] < x.shape[2]
    if max(x.shape[1:]) < 2 * min(x.shape[1:]):
        for _ in range(iterations):
            x = (
                torch.bmm(_factor(torch.bmm(x, x.mT)), x)
                if wide
                else torch.bmm(x, _factor(torch.bmm(x.mT, x)))
            )
        return x
    # For a long matrix it is cheaper to iterate on the small square and apply the product once.
    gram = torch.bmm(x, x.mT) if wide else torch.bmm(x.mT, x)
    product = factor = _factor(gram)
    for _ in range(iterations - 1):
        gram = torch.bmm(torch.bmm(factor, gram), factor)
        product = torch.bmm(factor := _factor(gram), product)
    return torch.bmm(product, x) if wide else torch.bmm(x, product.mT)


def _factor(gram: Tensor) -> Tensor:
    factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
    factor.diagonal(0, 1, 2).add_(3.4445)
    return factor


def _divisor(gradients: list[Tensor], scale: Scale) -> Tensor | None:
    """The scale in the form that the fused kernels take."""
    if isinstance(scale, Tensor):
        return 1 / scale
    if gradients[0].device.type != "cpu":
        torch._foreach_mul_(gradients, scale)
        return None
    return torch.scalar_tensor(1 / scale)


def _grouped(model: nn.Module) -> Iterator[tuple[str, Tensor, Group]]:
    """Each trainable parameter once. A matrix tied to an embedding is not hidden."""
    embeddings = {id(m.weight) for m in model.modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag)}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            path = name.split(".")[:-1]
            owners = [model.get_submodule(".".join(path[:depth])) for depth in range(len(path) + 1)]
            rate_scale = 1.0
            for owner in owners:
                rate_scale *= getattr(owner, "rate_scale", 1.0)
            hidden = id(parameter) not in embeddings and all(getattr(o, "is_hidden", True) for o in owners)
            yield name, parameter, Group(rate_scale, parameter.ndim >= 2, hidden and parameter.ndim >= 2)
