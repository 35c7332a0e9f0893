"""Hold the settings that the user gave, and track where each one came from."""

import copy
import json
import re
import shlex
from dataclasses import dataclass, field, replace
from typing import Any

Key = tuple[str, ...]
Values = dict[str, Any]

IN_MEMORY = "<in memory>"


@dataclass
class UserConfig:
    """This holds only the settings that the user gave, before defaults are filled in."""

    values: Values = field(default_factory=dict)
    places: dict[Key, str] = field(default_factory=dict)
    """Each key's source is kept for error messages: "run.yaml:12", or an override as it was typed."""
    spellings: dict[Key, str] = field(default_factory=dict)
    """Scalars are also kept as written, for settings that expect text where YAML sees a number."""
    frames: dict[str, Any] = field(default_factory=dict)
    """In-memory tables that were passed instead of paths are kept here, by split."""
    encodings: dict[str, str] = field(default_factory=dict)
    """These are the text encodings that the run first detected, by each file's hash."""
    out: str | None = None
    """This is the run folder, if the config's format can name one."""

    def get(self, *key: str) -> Any:
        """Return the value at a nested key, or None if it is not set."""
        return lookup(self.values, key)

    def copy(self) -> "UserConfig":
        return replace(self, values=copy.deepcopy(self.values), places=dict(self.places))

    def set(self, key: Key, value: Any, place: str) -> None:
        """Set a value and record its source, `place`. Sections are merged, unless their `type` changes."""
        for part in reversed(key):
            value = {part: value}
        self.values = deep_merge(self.values, value)
        for stale in [known for known in self.places if known[: len(key)] == key]:
            del self.places[stale]
        self.places[key] = place

    def place(self, key: Key) -> str:
        """Return where a key was set, falling back to a key inside it and then to its parent sections."""
        inside = [known for known in self.places if key and known[: len(key)] == key]
        parents = [key[:length] for length in range(len(key) - 1, -1, -1)]
        candidates = (key, *inside, *parents)
        return next((self.places[known] for known in candidates if known in self.places), "settings")


def lookup(values: Any, key: Key) -> Any:
    """Return the value at `key` in nested dicts, or None if it is absent."""
    for part in key:
        values = values.get(part) if isinstance(values, dict) else None
    return values


def deep_merge(base: Values, overrides: Values) -> Values:
    """Return a copy of `base` with `overrides` merged in recursively.

    A section with a different `type` replaces the old one, whose keys would not apply.
    """
    result = copy.deepcopy(base)
    for name, value in overrides.items():
        old = result.get(name)
        if isinstance(old, dict) and isinstance(value, dict) and _have_compatible_types(old, value):
            result[name] = deep_merge(old, value)
        else:
            result[name] = copy.deepcopy(value)
    return result


def _have_compatible_types(old: Values, new: Values) -> bool:
    """Return whether two sections can be merged: their `type`s are equal, unset or interchangeable."""
    kinds = [kind for kind in (old.get("type"), new.get("type")) if isinstance(kind, str)]
    return len(set(kinds)) < 2 or set(kinds) in ({"lstm", "gru"}, {"linear", "cosine"}, {"text", "document"})


def flatten_settings(values: Values, prefix: Key = ()) -> dict[Key, Any]:
    """Return every leaf value by its full key. An empty section counts as a leaf."""
    leaves: dict[Key, Any] = {}
    for name, value in values.items():
        if isinstance(value, dict) and value:
            leaves |= flatten_settings(value, (*prefix, name))
        else:
            leaves[(*prefix, name)] = value
    return leaves


def to_dotted_key(key: Key) -> str:
    """Return a key in the dotted form of an override. A quote in a quoted part is doubled, as in CSV."""
    return ".".join(
        part if re.fullmatch(r'[^".=][^.=]*', part) else '"' + part.replace('"', '""') + '"' for part in key
    )


def override(key: Key, value: Any) -> str:
    """Return the `key=value` that sets a value. Text is quoted where YAML would read it otherwise."""
    is_plain = (
        isinstance(value, str) and value.isidentifier() and value.lower() not in ("null", "true", "false")
    )
    text = value if is_plain else json.dumps(value, ensure_ascii=not str(value).isprintable())
    return f"{to_dotted_key(key)}={text}"


def shell_override(key: Key, value: Any) -> str:
    """Return an override as one word that can be pasted into a shell."""
    return shlex.quote(override(key, value))
