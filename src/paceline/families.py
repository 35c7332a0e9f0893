"""Looks up the model families (rows, language and forecast), and loads a saved model of any."""

import dataclasses
import importlib
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from paceline import storage
from paceline.api_messages import python_messages
from paceline.config.loading import apply_overrides, apply_recipe
from paceline.config.schema import Config
from paceline.config.user_config import UserConfig, Values, deep_merge, flatten_settings, to_dotted_key
from paceline.config.validation import check_user_config
from paceline.errors import PacelineError, suggest
from paceline.run.family import Family
from paceline.run.saved import WEIGHTS, SavedModel, read_model

if TYPE_CHECKING:
    from paceline.forecast.model import ForecastModel
    from paceline.language.model import LanguageModel
    from paceline.rows.model import RowModel

_MODULES = {kind: f"paceline.{kind}.family" for kind in ("rows", "language", "forecast")}
_OVERRIDABLE_HEAD_KEYS = ("beams", "threshold", "positive", "min_confidence")


def get_family(kind: str) -> Family:
    """Import and return the object that trains and loads one kind of model."""
    return importlib.import_module(_MODULES[kind]).FAMILY


def family_of(settings: UserConfig | Values) -> Family:
    """Return the model family that the settings select: the one whose section they have, or else rows."""
    values = apply_recipe(settings) if isinstance(settings, UserConfig) else settings
    return get_family(
        next((kind for kind in ("forecast", "language") if values.get(kind) is not None), "rows")
    )


@python_messages()
def load(
    location: str | os.PathLike[str],
    *,
    overrides: Mapping[str, Any] | Sequence[str] = (),
    trust_code: bool = False,
) -> "RowModel | LanguageModel | ForecastModel":
    """Load the model in a run folder, a model folder or an export.

    Args:
        location: A `Run`, a path or a URL.
        overrides: New values for `data.*`, `machine.*`, or a head's `threshold`, `positive`, `min_confidence`
            or `beams`.
        trust_code: Import the custom classes that the model names.

    Returns:
        A `RowModel`, a `ForecastModel` or a `LanguageModel`.

    Example:
        >>> model = paceline.load(run, overrides={"heads.team.threshold": 0.3})
    """
    family, model = open_model(os.fspath(location), overrides, trust_code)
    return family.public_model(model)


def open_model(
    location: str, overrides: Mapping[str, Any] | Sequence[str] = (), trust_code: bool = False
) -> tuple[Family, Any]:
    """Load a saved model, and return its family and the family's internal model object."""
    saved = override_settings(read_model(storage.resolve(location)), overrides)
    if saved.kind == "module":
        raise PacelineError(
            f"{saved.location}: this model came from `fit`, so only your own class can run it. Build that, "
            f"and load {WEIGHTS} into it with safetensors.torch.load_model."
        )
    saved.require_trust(trust_code)
    family = get_family(saved.kind)
    return family, family.load(saved)


def override_settings(saved: SavedModel, overrides: Mapping[str, Any] | Sequence[str]) -> SavedModel:
    """Return the saved model with overrides applied, rejecting any that cannot change after training.

    `data.max_bad_rows` is reset to 0 unless it is overridden.
    """
    user_config = UserConfig()
    apply_overrides(user_config, overrides)
    if user_config.values:
        check_user_config(Config, user_config)
    for key in flatten_settings(user_config.values):
        origin, heads = user_config.place(key), saved.settings.get("heads") or {}
        if key[0] == "heads" and key[-1] in _OVERRIDABLE_HEAD_KEYS:
            if key[1] not in heads:
                raise PacelineError(f'{origin}: the model has no head "{key[1]}". {suggest(key[1], heads)}')
            if not hasattr(head := saved.config().heads[key[1]], key[-1]):
                raise PacelineError(
                    f'{origin}: "{key[1]}" is a {head.type} head, which has no {key[-1]}. Leave it out.'
                )
        elif key[0] not in ("data", "machine"):
            raise PacelineError(
                f'{origin}: "{to_dotted_key(key)}" cannot change after training. Only data.*, machine.*, '
                "and a head's threshold, positive, min_confidence and beams can."
            )
    changes = deep_merge({"data": {"max_bad_rows": 0}}, user_config.values)
    return dataclasses.replace(saved, settings=deep_merge(saved.settings, changes))
