"""Deciding whether a command refers to the run that is already in a folder."""

import json
import re
from dataclasses import dataclass, field, replace

from paceline import storage
from paceline.config.loading import find_custom_classes, is_path_key, merge_over_defaults
from paceline.config.training import EngineSettings
from paceline.config.user_config import Key, UserConfig, Values, flatten_settings, lookup, to_dotted_key
from paceline.config.validation import validate
from paceline.errors import PacelineError, shorten

CHANGEABLE_SECTIONS = ("machine", "log", "checkpoint", "search")
_ACCUMULATE = ("train", "accumulate")
"""Like the number of processes, this may change on resuming, as it is the fix for running out of memory."""
_RESTARTS = ("train", "restarts")
LENGTH_KEYS = [("train", "epochs"), ("train", "steps")]
CODE = "code"
"""The name of the hash of a user's model's code. `fit` compares it, since a fix must not prevent resuming."""


@dataclass(frozen=True)
class Identity:
    """The settings and data hashes that distinguish one run from another."""

    settings: Values
    """Every setting, with the defaults filled in."""
    stated: list[Key]
    """The keys that the user gave."""
    contents: dict[str, str]
    """Hashes of the data, and of whatever else the settings only point to."""
    encodings: dict[str, str] = field(default_factory=dict)


def user_set_keys(values: Values) -> list[Key]:
    """Return the keys that the user set, except those that may change when a run resumes."""
    return [key for key in flatten_settings(values) if not _may_change(key)]


def merge_with_stored(old: Identity, user_values: Values) -> Values:
    """Lay the user's values over the run's stored ones. Settings that may change are not carried over."""
    cleared: Values = {section: {} for section in CHANGEABLE_SECTIONS if section in old.settings}
    values = merge_over_defaults(old.settings | cleared, user_values)
    recorded, given = lookup(old.settings, _RESTARTS) or [], lookup(values, _RESTARTS)
    if isinstance(given, list) and recorded[: len(given)] == given:  # --extend added the others
        values["train"]["restarts"] = recorded
    return values


def differences(old: Identity, new: Identity) -> dict[Key, str]:
    """Describe each difference that prevents resuming, keyed by setting.

    `new.settings` must be the user's values laid over the old settings.
    """
    changes: dict[Key, str] = {}
    old_flat, new_flat = flatten_settings(old.settings), flatten_settings(new.settings)
    for key in old_flat | new_flat:
        old_value, value = old_flat.get(key), new_flat.get(key)
        names_file = is_path_key(key) and isinstance(old_value, str) and isinstance(value, str)
        if not _may_change(key) and key != ("data", "infer_inputs") and not names_file and old_value != value:
            section = _find_replaced_section(old, new, key)
            before, now = _describe(old.settings, section), _describe(new.settings, section)
            changes[section] = f"was {before}, is now {now}"
    for key in old.stated:
        is_still_set = _may_change(key) or any(key == other[: len(key)] for other in new.stated)
        if not is_still_set and key != ("data", "infer_inputs") and lookup(old.settings, key) is not None:
            if is_path_key(key) or key[-1] != "type":  # a type that is still inferred is the same type
                changes.setdefault(key, f"was stated as {_describe(old.settings, key)}, and is now left out")
            elif not any(key[:2] == other[:2] for other in new.stated):
                changes.setdefault(key[:2], "was stated, and is now left out")
    # A folder from elsewhere must not choose what is imported.
    for key, path in find_custom_classes(old.settings).items():
        if key not in new.stated:
            changes.setdefault(key, f'was "{path}", and is now left out')
    for name in old.contents | new.contents:
        old_value, value = old.contents.get(name), new.contents.get(name)
        if name != CODE and not is_same_content(old_value, value):
            changes.setdefault(tuple(name.split(".")), _describe_contents(old_value, value))
    return changes


def values_hash(content: str) -> str:
    """Return the part of a content hash that ignores a frame's dtypes and its unnamed index."""
    return content.rpartition("+")[2]


def is_same_content(stored: str | None, current: str | None) -> bool:
    """Return whether two content hashes match. Run formats 1 and 2 hashed only a frame's values."""
    return stored in (current, current and values_hash(current))


def with_current_defaults(old: Identity, schema: type[EngineSettings], folder: str) -> Identity:
    """Return the identity with defaults for any settings added to Paceline since the run began."""
    settings = validate(schema, old.settings, UserConfig(places={(): storage.redact(folder)}))
    return replace(old, settings=settings.plain())


def mismatch_error(folder: str, changes: dict[Key, str]) -> PacelineError:
    """Build the error that lists how a command differs from the run in `folder`."""
    lines = [f"  {to_dotted_key(key)} {change}" for key, change in list(changes.items())[:12]]
    remedy = (
        "Add --extend to train it for longer, or choose another folder with --out."
        if set(changes) <= set(LENGTH_KEYS)
        else "Repeat its own command to resume it, or choose another folder with --out."
    )
    heading = f"{storage.redact(folder)} holds a run with other settings or data, and was not touched:"
    return PacelineError("\n".join([heading, *lines, remedy]))


def _may_change(key: Key) -> bool:
    return key[0] in CHANGEABLE_SECTIONS or key == _ACCUMULATE


def _find_replaced_section(old: Identity, new: Identity, key: Key) -> Key:
    """Return the outermost section above `key` that was added, removed or given another type, or `key`."""
    for depth in range(1, len(key)):
        before, now = lookup(old.settings, key[:depth]), lookup(new.settings, key[:depth])
        if not (isinstance(before, dict) and isinstance(now, dict)) or before.get("type") != now.get("type"):
            return key[:depth]
    return key


def _describe(settings: Values, key: Key) -> str:
    """Format one setting's value for a message, with any credentials hidden."""
    value = lookup(settings, key)
    if isinstance(value, dict):
        return str(value.get("type", "set"))
    return "not set" if value is None else shorten(storage.redact(json.dumps(value, ensure_ascii=False)))


def _describe_contents(old: str | None, new: str | None) -> str:
    """Describe a change to an entry of `contents`, which is a hash or else a setting in words."""
    is_hash = re.match(r"[0-9a-f]{16}", old or new or "")
    before, now = ((text[:12] if is_hash else shorten(text)) if text else "absent" for text in (old, new))
    return f"{'has other content: ' if is_hash else ''}was {before}, is now {now}"
