"""Whether a command means the run that is already in a folder."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

from paceline import storage
from paceline.config.loading import is_path_key, layered, named_code
from paceline.config.training import EngineSettings
from paceline.config.user_config import Key, Stated, Values, dotted, flattened, lookup
from paceline.config.validation import validate
from paceline.errors import PacelineError, shorten

FREE_SECTIONS = ("machine", "log", "checkpoint", "search")
_SLICES = ("train", "accumulate")
"""As free as the number of processes, since it is the remedy for a run that has run out of memory."""
_RESTARTS = ("train", "restarts")
LENGTH_KEYS = [("train", "epochs"), ("train", "steps")]


@dataclass(frozen=True)
class Identity:
    settings: Values
    """Every setting, resolved."""
    stated: list[Key]
    """The keys that the user gave."""
    contents: dict[str, str]
    """Hashes of the data, and of whatever else the settings only point to."""
    encodings: dict[str, str] = field(default_factory=dict)


def stated_keys(values: Values) -> list[Key]:
    return [key for key in flattened(values) if not _is_free(key)]


def continued(old: Identity, stated: Values) -> Values:
    """The stated values over the run's own. Settings that are free to change are not remembered."""
    values = layered(
        old.settings | {section: {} for section in FREE_SECTIONS if section in old.settings}, stated
    )
    recorded, given = lookup(old.settings, _RESTARTS) or [], lookup(values, _RESTARTS)
    if isinstance(given, list) and recorded[: len(given)] == given:  # extensions have added the others
        values["train"]["restarts"] = recorded
    return values


def differences(old: Identity, new: Identity) -> dict[Key, str]:
    """`new.settings` are the stated values laid over the old settings."""
    found: dict[Key, str] = {}
    before, now = flattened(old.settings), flattened(new.settings)
    for key in before | now:
        then, value = before.get(key), now.get(key)
        names_file = is_path_key(key) and isinstance(then, str) and isinstance(value, str)
        if not _is_free(key) and key != ("data", "infer_inputs") and not names_file and then != value:
            section = next((key[:n] for n in range(1, len(key)) if _differs_whole(old, new, key[:n])), key)
            found[section] = f"was {_shown(old.settings, section)}, is now {_shown(new.settings, section)}"
    for key in old.stated:
        restated = _is_free(key) or any(key == other[: len(key)] for other in new.stated)
        if not restated and key != ("data", "infer_inputs") and lookup(old.settings, key) is not None:
            if is_path_key(key) or key[-1] != "type":  # a type that is still inferred is the same type
                found.setdefault(key, f"was stated as {_shown(old.settings, key)}, and is now left out")
            elif not any(key[:2] == other[:2] for other in new.stated):
                found.setdefault(key[:2], "was stated, and is now left out")
    # A folder from elsewhere must not choose what is imported.
    for key, path in named_code(old.settings).items():
        if key not in new.stated:
            found.setdefault(key, f'was "{path}", and is now left out')
    for name in old.contents | new.contents:
        then, value = old.contents.get(name), new.contents.get(name)
        if not is_same_content(then, value):
            found.setdefault(
                tuple(name.split(".")), f"has other content: was {_hash(then)}, is now {_hash(value)}"
            )
    return found


def values_hash(content: str) -> str:
    """Return the part of a content hash that ignores a frame's dtypes and its unnamed index."""
    return content.rpartition("+")[2]


def is_same_content(stored: str | None, current: str | None) -> bool:
    """Compare two content hashes. Of a frame's, runs of formats 1 and 2 stored only the values' part."""
    return stored in (current, current and values_hash(current))


def as_read_now(old: Identity, schema: type[EngineSettings], folder: str) -> Identity:
    """With the defaults of any settings that have been added to Paceline since the run began."""
    settings = validate(schema, old.settings, Stated(places={(): storage.redact(folder)}))
    return replace(old, settings=settings.plain())


def refusal(folder: str, found: dict[Key, str]) -> PacelineError:
    lines = [f"  {dotted(key)} {change}" for key, change in list(found.items())[:12]]
    remedy = (
        "Add --extend to train it for longer, or choose another folder with --out."
        if set(found) <= set(LENGTH_KEYS)
        else "Repeat its own command to resume it, or choose another folder with --out."
    )
    heading = f"{storage.redact(folder)} holds a run with other settings or data, and was not touched:"
    return PacelineError("\n".join([heading, *lines, remedy]))


def _is_free(key: Key) -> bool:
    return key[0] in FREE_SECTIONS or key == _SLICES


def _differs_whole(old: Identity, new: Identity, key: Key) -> bool:
    then, now = lookup(old.settings, key), lookup(new.settings, key)
    return not (isinstance(then, dict) and isinstance(now, dict)) or then.get("type") != now.get("type")


def _shown(settings: Values, key: Key) -> str:
    value = lookup(settings, key)
    if isinstance(value, dict):
        return str(value.get("type", "set"))
    return "not set" if value is None else shorten(storage.redact(json.dumps(value, ensure_ascii=False)))


def _hash(value: Any) -> str:
    return "absent" if value is None else str(value)[:12]
