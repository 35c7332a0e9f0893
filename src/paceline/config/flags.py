"""Map command-line flags and their Python arguments to the config keys that they set."""

from collections.abc import Callable, Mapping
from typing import Any

from paceline.config.user_config import Key

Flag = tuple[Key, Any, str]
"""A flag is a config key, its value, and the name that error messages give its source."""

KEYS: dict[str, Key] = {
    **{name: ("data", name) for name in ("valid", "folds", "test", "time", "group", "weight", "exclude")},
    **{name: (name,) for name in ("preset", "budget", "recipe", "pretrained", "language")},
    **{name: ("forecast", name) for name in ("horizon", "series")},
    "query": ("data", "read", "query"),
    "processes": ("machine", "processes"),
}
_COLUMNS = {"target": "heads", "input": "inputs"}


def options_to_flags(
    options: Mapping[str, Any], format_option: Callable[[str, str | None], str]
) -> list[Flag]:
    """Convert command-line or Python options to flags, skipping those that are unset.

    `options` may hold the names in `KEYS`, and lists of columns under `target` and `input`. `format_option`
    takes an option's name and column, and returns how error messages refer to it.
    """
    flags: list[Flag] = []
    for name, value in options.items():
        if value is None or value is False or (isinstance(value, list) and not value):
            continue
        if name in _COLUMNS:
            flags += [((_COLUMNS[name], column), {}, format_option(name, column)) for column in value]
        else:
            flags.append((KEYS[name], {} if name == "language" else value, format_option(name, None)))
    return flags
