"""Starting from another run's weights, and freezing part of a model."""

import fnmatch
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from paceline import notices
from paceline.config.transfer import StartFrom
from paceline.engine import weights
from paceline.errors import PacelineError, pluralize, quote_all
from paceline.run.saved import WEIGHTS, SavedModel

ClassMaps = dict[str, tuple[Tensor, Tensor]]
"""Maps the name prefix of per-class tensors to the shared classes' rows in the new and the source model."""


def load_weights(model: Any, settings: StartFrom, source: SavedModel, class_maps: ClassMaps) -> None:
    """Copy the tensors that `start_from` selects from the source model into `model`."""
    current, saved = weights.named_tensors(model), weights.from_bytes(source.files[WEIGHTS], source.location)
    wanted = _match_names(settings.load, saved, "start_from.load")
    skipped = _match_names(settings.skip, saved, "start_from.skip")
    to_load = sorted((wanted - skipped) & current.keys())
    for name in to_load:
        target, tensor = current[name], saved[name]
        rows = next((rows for prefix, rows in class_maps.items() if name.startswith(prefix)), None)
        if rows is not None and target.shape[1:] == tensor.shape[1:]:
            target[rows[0]] = tensor[rows[1]]
        elif target.shape == tensor.shape:
            target.copy_(tensor)
        else:
            raise PacelineError(
                f'{source.location}: tensor "{name}" has shape {list(tensor.shape)} there and '
                f"{list(target.shape)} in this model. Give both the same settings, or list it under "
                "start_from.skip."
            )
    if not to_load:
        raise PacelineError(
            f"{source.location}: none of its tensors ({quote_all(saved)}) is in this model "
            f"({quote_all(current)}). Give the inputs the same names and encoders."
        )
    not_loaded = sorted({".".join(name.split(".")[:2]) for name in current.keys() - set(to_load)})
    notices.inform(
        f"Took {pluralize(len(to_load), 'tensor')} from {source.location}."
        + (f" New: {quote_all(not_loaded)}." if not_loaded else "")
    )


def freeze(model: torch.nn.Module, all_but: Sequence[str] | None) -> None:
    """Freeze every parameter that matches no pattern in `all_but`. If it is None, freeze nothing."""
    if all_but is not None:
        parameters = dict(model.named_parameters())
        for name in parameters.keys() - _match_names(all_but, parameters, "freeze.all_but"):
            parameters[name].requires_grad_(False)


def _match_names(patterns: Sequence[str], names: Iterable[str], key: str) -> set[str]:
    """Return the names that match any glob pattern. A pattern with no match is an error in setting `key`."""
    found: set[str] = set()
    for pattern in patterns:
        hits = {n for n in names if fnmatch.fnmatchcase(n, pattern) or fnmatch.fnmatchcase(n, f"{pattern}.*")}
        if not hits:
            parts = sorted({".".join(name.split(".")[:2]) for name in names})
            raise PacelineError(
                f'{key}: "{pattern}" matches no tensor. The model\'s parts are {quote_all(parts, 20)}.'
            )
        found |= hits
    return found
