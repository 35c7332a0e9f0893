"""The arguments that several functions share, and the settings that they stand for."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from paceline.config import loading
from paceline.config.flags import options_to_flags
from paceline.config.user_config import UserConfig
from paceline.errors import PacelineError, suggest

Location = str | os.PathLike[str]
Columns = str | Sequence[str]


class Settings(TypedDict, total=False):
    """The keyword arguments of `train`, `check` and `tune`. Each matches the flag of the same name."""

    target: Columns
    targets: Columns
    inputs: Columns
    language: bool
    valid: Any
    """This is the validation data, or the share of rows to hold out."""
    test: Any
    folds: int
    time: str
    group: str
    weight: str
    exclude: Columns
    preset: Literal["fast", "balanced", "best"]
    budget: str
    recipe: str
    pretrained: bool


def build_user_config(
    function: str, source: Any, settings: Mapping[str, Any], overrides: Mapping[str, Any] | None
) -> UserConfig:
    """Build the user's config from an API call's arguments. `function` names the call in errors."""
    for name in settings.keys() - Settings.__annotations__.keys():
        hint = suggest(name, Settings.__annotations__)
        raise TypeError(
            f"{function}() got an unexpected keyword argument '{name}'. {hint} Any other setting goes in "
            'overrides, as in overrides={"train.epochs": 5}.'
        )
    given = dict(settings)
    target, targets, inputs, exclude = (
        _to_column_names(name, given.pop(name, None)) for name in ("target", "targets", "inputs", "exclude")
    )
    given |= {"target": target + targets, "input": inputs, "exclude": exclude}

    def get_argument_name(name: str, column: str | None) -> str:
        """Return the name of the keyword argument that a flag came from, for use in messages."""
        return "inputs" if name == "input" else "targets" if column in targets else name

    return loading.load(source, options_to_flags(given, get_argument_name), overrides or {})


def _to_column_names(argument: str, value: Any) -> list[str]:
    """Return an argument as a list of column names. Raise if it holds a column's values instead."""
    if value is None:
        return []
    is_values = hasattr(value, "iloc") or (hasattr(value, "dtype") and argument == "target")
    names = (
        [value] if isinstance(value, str | int) else list(value) if hasattr(value, "__iter__") else [value]
    )
    if is_values or not all(isinstance(name, str | int) for name in names):
        raise PacelineError(
            f"{argument}: this takes the names of columns, and was given a {type(value).__name__}. Put the "
            "values in a column of the data and name that, or use paceline.sklearn."
        )
    return [str(name) for name in names]
