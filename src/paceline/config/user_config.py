"""Settings as the user gave them, with the place that each came from."""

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
class Stated:
    values: Values = field(default_factory=dict)
    places: dict[Key, str] = field(default_factory=dict)
    """For messages: "run.yaml:12", or an override as it was typed."""
    spellings: dict[Key, str] = field(default_factory=dict)
    """Scalars as written, for settings that want text where YAML sees a number."""
    frames: dict[str, Any] = field(default_factory=dict)
    """Tables that a program passed in place of paths, by split."""
    encodings: dict[str, str] = field(default_factory=dict)
    """What a run first took its files' encodings to be, by each file's hash."""
    out: str | None = None
    """The run folder, for a kind of config that names one."""

    def get(self, *key: str) -> Any:
        return lookup(self.values, key)

    def copy(self) -> "Stated":
        return replace(self, values=copy.deepcopy(self.values), places=dict(self.places))

    def set(self, key: Key, value: Any, place: str) -> None:
        """State a value over what is there. Sections merge, unless their type changes."""
        for part in reversed(key):
            value = {part: value}
        self.values = merged(self.values, value)
        for stale in [known for known in self.places if known[: len(key)] == key]:
            del self.places[stale]
        self.places[key] = place

    def place(self, key: Key) -> str:
        """Where a key was stated: itself, or else something inside it, or else what holds it."""
        for length in range(len(key), 0, -1):
            if key[:length] in self.places:
                return self.places[key[:length]]
            if length == len(key):
                for known, place in self.places.items():
                    if known[:length] == key:
                        return place
        return self.places.get((), "settings")


def lookup(values: Any, key: Key) -> Any:
    for part in key:
        values = values.get(part) if isinstance(values, dict) else None
    return values


def merged(base: Values, over: Values) -> Values:
    """`over` laid on `base`. A section of another `type` replaces the old one, whose keys would not fit."""
    result = copy.deepcopy(base)
    for name, value in over.items():
        old = result.get(name)
        if isinstance(old, dict) and isinstance(value, dict) and _same_kind(old, value):
            result[name] = merged(old, value)
        else:
            result[name] = copy.deepcopy(value)
    return result


def _same_kind(old: Values, new: Values) -> bool:
    kinds = [kind for kind in (old.get("type"), new.get("type")) if isinstance(kind, str)]
    return len(set(kinds)) < 2 or set(kinds) in ({"lstm", "gru"}, {"linear", "cosine"}, {"text", "document"})


def flattened(values: Values, prefix: Key = ()) -> dict[Key, Any]:
    """Every leaf by its key. An empty section counts as a leaf."""
    leaves: dict[Key, Any] = {}
    for name, value in values.items():
        if isinstance(value, dict) and value:
            leaves |= flattened(value, (*prefix, name))
        else:
            leaves[(*prefix, name)] = value
    return leaves


def dotted(key: Key) -> str:
    """A key as an override spells it. A quote within a quoted part is doubled, as in CSV."""
    return ".".join(
        part if re.fullmatch(r'[^".=][^.=]*', part) else '"' + part.replace('"', '""') + '"' for part in key
    )


def override(key: Key, value: Any) -> str:
    """Return the `key=value` that sets a value. Text is quoted where YAML would read it otherwise."""
    is_plain = (
        isinstance(value, str) and value.isidentifier() and value.lower() not in ("null", "true", "false")
    )
    return (
        f"{dotted(key)}={value if is_plain else json.dumps(value, ensure_ascii=not str(value).isprintable())}"
    )


def shell_override(key: Key, value: Any) -> str:
    """Return an override as one word that can be pasted into a shell."""
    return shlex.quote(override(key, value))
