"""Starting from another run's weights, and freezing part of a model."""

import fnmatch
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from paceline import notices
from paceline.config.transfer import StartFrom
from paceline.engine import weights
from paceline.errors import PacelineError, counted, quoted
from paceline.run.saved import WEIGHTS, SavedModel

ClassMaps = dict[str, tuple[Tensor, Tensor]]
"""For tensors with a row for each class, by the start of their names: the shared classes here and there."""


def load_weights(model: Any, settings: StartFrom, source: SavedModel, class_maps: ClassMaps) -> None:
    own, saved = weights.named_tensors(model), weights.from_bytes(source.files[WEIGHTS], source.location)
    wanted = matching(settings.load, saved, "start_from.load") - matching(
        settings.skip, saved, "start_from.skip"
    )
    taken = sorted(wanted & own.keys())
    for name in taken:
        target, tensor = own[name], saved[name]
        rows = next((rows for prefix, rows in class_maps.items() if name.startswith(prefix)), None)
        if rows is not None and target.shape[1:] == tensor.shape[1:]:
            target[rows[0]] = tensor[rows[1]]
        elif target.shape == tensor.shape:
            target.copy_(tensor)
        else:
            raise PacelineError(
                f'{source.location}: tensor "{name}" has shape {list(tensor.shape)} there and '
                f"{list(target.shape)} "
                "in this model. Give both the same settings, or list it under start_from.skip."
            )
    if not taken:
        raise PacelineError(
            f"{source.location}: none of its tensors ({quoted(saved)}) is in this model ({quoted(own)}). "
            "Give the inputs the same names and encoders."
        )
    fresh = sorted({".".join(name.split(".")[:2]) for name in own.keys() - set(taken)})
    notices.inform(
        f"Took {counted(len(taken), 'tensor')} from {source.location}."
        + (f" New: {quoted(fresh)}." if fresh else "")
    )


def freeze(model: torch.nn.Module, all_but: Sequence[str] | None) -> None:
    if all_but is not None:
        parameters = dict(model.named_parameters())
        for name in parameters.keys() - matching(all_but, parameters, "freeze.all_but"):
            parameters[name].requires_grad_(False)


def matching(patterns: Sequence[str], names: Iterable[str], key: str) -> set[str]:
    found: set[str] = set()
    for pattern in patterns:
        hits = {n for n in names if fnmatch.fnmatchcase(n, pattern) or fnmatch.fnmatchcase(n, f"{pattern}.*")}
        if not hits:
            parts = sorted({".".join(name.split(".")[:2]) for name in names})
            raise PacelineError(
                f'{key}: "{pattern}" matches no tensor. The model\'s parts are {quoted(parts, 20)}.'
            )
        found |= hits
    return found
