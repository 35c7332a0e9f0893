"""A `torch.optim` optimizer and scheduler of the user's, in the place of the engine's own."""

import inspect
import json
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from paceline.engine import gradients, pytree
from paceline.errors import PacelineError

_STRUCTURE = "structure"


class TorchOptimizer:
    """Has the interface of `optimizers.Optimizer`. Its state is tensors and JSON, so loading runs no code."""

    def __init__(
        self,
        model: nn.Module,
        build: Callable[[list[nn.Parameter]], torch.optim.Optimizer],
        build_scheduler: Callable[[Any], Any] | None,
        scheduler_steps: int,
    ) -> None:
        self.parameters: list[Any] = [p for p in model.parameters() if p.requires_grad]
        example = "optimizer=lambda parameters: torch.optim.AdamW(parameters, lr=1e-3)"
        self._optimizer = _build(build, list(self.parameters), example)
        if {id(p) for group in self._groups for p in group["params"]} - set(map(id, model.parameters())):
            raise PacelineError(
                "fit: the optimizer has parameters that are not this model's, and no checkpoint would hold "
                "them. Make their module an attribute of the model."
            )
        closure = inspect.signature(self._optimizer.step).parameters.get("closure")
        if closure and closure.default is closure.empty:
            raise PacelineError(
                f"fit calls step() once for each batch, and {type(self._optimizer).__name__} needs a closure "
                "that repeats it. Choose another optimizer."
            )
        example = "scheduler=lambda optimizer: torch.optim.lr_scheduler.StepLR(optimizer, 100)"
        self._scheduler: Any = build_scheduler and _build(build_scheduler, self._optimizer, example)
        self._scheduler_steps, self._peak_rates = scheduler_steps, [group["lr"] for group in self._groups]
        self.rate = float(self._peak_rates[0])
        """The first group's learning rate in the last update."""

    @property
    def _groups(self) -> list[dict[str, Any]]:
        return self._optimizer.param_groups

    @property
    def state(self) -> dict[str, Tensor]:
        """Return the state's tensors, and one more with the JSON of everything else."""
        scheduler = self._scheduler.state_dict() if self._scheduler else {}
        # The user's function gives the scheduler its functions again.
        state = [self._optimizer.state_dict(), {k: v for k, v in scheduler.items() if not callable(v)}]
        tensors: list[Tensor] = []
        structure = json.dumps(pytree.flatten(state, tensors, "The optimizer's or the scheduler's state"))
        encoded = torch.frombuffer(bytearray(structure.encode()), dtype=torch.uint8)
        return {str(i): tensor for i, tensor in enumerate(tensors)} | {_STRUCTURE: encoded}

    def load(self, state: dict[str, Tensor]) -> None:
        """Restore a `state`, on the devices where the parameters now are."""
        tensors = [state[str(i)].clone() for i in range(len(state) - 1)]
        optimizer, scheduler = pytree.unflatten(json.loads(state[_STRUCTURE].numpy().tobytes()), tensors)
        if self._scheduler:
            self._scheduler.load_state_dict(self._scheduler.state_dict() | scheduler)
        self._optimizer.load_state_dict(optimizer)

    def describe(self) -> dict[str, str]:
        """Return the classes and the settings of a new optimizer and its scheduler, to compare runs by."""
        _ = self.state  # what no checkpoint can store is refused before any training
        groups = [group | {"params": len(group["params"])} for group in self._groups]
        settings = {f"optimizer.{key}": [group.get(key) for group in groups] for key in set().union(*groups)}
        if self._scheduler:
            scheduler = self._scheduler.state_dict().items()
            settings |= {f"scheduler.{key}": [value] for key, value in scheduler if key != "_last_lr"}
            settings |= {"scheduler": [type(self._scheduler)], "scheduler_every": [self._scheduler_steps]}
        settings["optimizer"] = [type(self._optimizer)]
        return {name: ", ".join(map(_format_setting, values)) for name, values in sorted(settings.items())}

    def update(self, factor: float, scale: float | Tensor) -> None:
        """Step along the gradients times `scale`. Without a scheduler, `factor` multiplies the rates."""
        if values := gradients.gradient_values(self.parameters)[0]:
            torch._foreach_mul_(values, scale)
        if not self._scheduler:
            for group, peak in zip(self._groups, self._peak_rates, strict=True):
                group["lr"] = factor * peak
        self.rate = float(self._groups[0]["lr"])
        self._optimizer.step()

    def after_step(self, steps_completed: int) -> None:
        is_due = self._scheduler and steps_completed % self._scheduler_steps == 0
        if is_due and not isinstance(self._scheduler, ReduceLROnPlateau):
            self._scheduler.step()

    def after_validation(self, score: float | None) -> None:
        if isinstance(self._scheduler, ReduceLROnPlateau) and score is not None:
            self._scheduler.step(score)

    def check_plateau(self, direction: str | None) -> None:
        """Raise unless a scheduler that waits for a plateau has a validation score, in its direction."""
        if isinstance(self._scheduler, ReduceLROnPlateau) and self._scheduler.mode != direction:
            remedy = f'Give it mode="{direction}".' if direction else "Give fit valid=."
            raise PacelineError(f"fit: ReduceLROnPlateau follows the validation's evaluate.metric. {remedy}")

    def check_length(self, steps: int) -> None:
        """Raise if the run outlasts a scheduler that has an end, as `OneCycleLR` does."""
        if (needed := steps // self._scheduler_steps) > getattr(self._scheduler, "total_steps", needed):
            raise PacelineError(
                f"fit: the scheduler ends after {self._scheduler.total_steps:,} steps, and this run needs "
                f"{needed:,}. Give it total_steps={needed}. It cannot be extended, so a longer run needs "
                "another folder."
            )


def _format_setting(value: Any) -> str:
    return getattr(value, "__name__", type(value).__name__) if callable(value) else repr(value)


def _build(build: Any, argument: Any, example: str) -> Any:
    """Call the user's function, which must return something with torch's `step` and `state_dict`."""
    built = build(argument) if callable(build) else None
    if not (hasattr(built, "step") and hasattr(built, "state_dict")):
        raise PacelineError(f"fit takes a function that builds the {example.split('=')[0]}, as in {example}.")
    return built
