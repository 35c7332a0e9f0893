"""The settings that have a short form: a flag of the command, and an argument in Python."""

from collections.abc import Callable, Mapping
from typing import Any

from paceline.config.user_config import Key

Flag = tuple[Key, Any, str]
"""A key, its value, and how messages name its place."""

KEYS: dict[str, Key] = {
    **{name: ("data", name) for name in ("valid", "folds", "test", "time", "group", "weight", "exclude")},
    **{name: (name,) for name in ("preset", "budget", "recipe", "pretrained", "language")},
    "processes": ("machine", "processes"),
}
_COLUMNS = {"target": "heads", "input": "inputs"}


def flags_of(given: Mapping[str, Any], spelled: Callable[[str, str | None], str]) -> list[Flag]:
    """`given` may have those of `KEYS`, and lists under `target` and `input`. `spelled` names a place."""
    flags: list[Flag] = []
    for name, value in given.items():
        if value is None or value is False or (isinstance(value, list) and not value):
            continue
        if name in _COLUMNS:
            flags += [((_COLUMNS[name], column), {}, spelled(name, column)) for column in value]
        else:
            flags.append((KEYS[name], {} if name == "language" else value, spelled(name, None)))
    return flags
