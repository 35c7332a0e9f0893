"""Combine a config file or dict, flags and overrides into the user's config."""

import os
import re
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

from paceline import notices, storage
from paceline.config import yaml_text
from paceline.config.flags import Flag
from paceline.config.schema import Config
from paceline.config.search import flatten_search_space
from paceline.config.user_config import (
    IN_MEMORY,
    Key,
    UserConfig,
    Values,
    deep_merge,
    flatten_settings,
    lookup,
)
from paceline.config.validation import check_user_config, validate
from paceline.errors import PacelineError, suggest

SPLITS = ("train", "valid", "test")
_SPLIT_KEYS = [("data", split) for split in SPLITS]
# A quoted part ends at a quote before a dot or an equals sign. Its inner quotes need doubling only there.
_KEY_PART = r'(?>"(?:[^"]|"")*+"(?=[.=]|\Z)|".*?"(?=[.=]|\Z)|[^.=]+)'
_OVERRIDE = re.compile(rf"({_KEY_PART}(?:\.{_KEY_PART})*)=(.*)", re.DOTALL)
_PIPELINE = re.compile(r"^\s*(model\s*\{|(train_config|train_input_reader)\s*:?\s*\{)", re.MULTILINE)
_CONFIG_START = re.compile(
    r'^data\s*:\s*([#{]|$)|\A\s*\{[^\[]*"data"\s*:\s*\{[^\[]*"train"\s*:', re.MULTILINE
)


def load(
    source: Any, flags: Sequence[Flag] = (), overrides: Sequence[str] | Mapping[str, Any] = ()
) -> UserConfig:
    """Return the user's config from `source`, with `flags` and then `overrides` applied.

    `source` is a config file, a dict of settings or the training data.
    """
    user_config = _load_source(source)
    _validate_partial(user_config)
    for key, value, place in flags:
        user_config.set(key, _to_plain_values(value, key, user_config), place)
    has_listed_inputs = bool(user_config.get("inputs"))
    apply_overrides(user_config, overrides)
    overrides_add_inputs = user_config.get("inputs") and not has_listed_inputs
    if overrides_add_inputs and user_config.get("data", "infer_inputs") is None:
        # An override adds to the inferred inputs, whereas a file or a flag lists them all.
        user_config.set(("data", "infer_inputs"), True, "settings")
    _validate_partial(user_config)
    train = {} if user_config.get("forecast") else user_config.get("train") or {}
    if train.get("epochs", 1) is None and not train.get("steps"):
        raise PacelineError(
            f'{user_config.place(("train", "epochs"))}: "train.epochs" is empty, and there is no '
            '"train.steps". Give one of them, or leave both out for the default.'
        )
    _resolve_paths(user_config.values, start="")
    return user_config


def apply_overrides(user_config: UserConfig, overrides: Sequence[str] | Mapping[str, Any]) -> None:
    """Apply `key=value` strings, or a mapping from dotted keys to values, to `user_config` in place."""
    if isinstance(overrides, Mapping):
        for name, value in overrides.items():
            key = split_key(name)
            user_config.set(key, _to_plain_values(value, key, user_config), f"override {name}")
        return
    for override in overrides:
        if not (match := _OVERRIDE.fullmatch(override)):
            raise PacelineError(
                f'"{override}" is not a setting. Write settings as key=value, such as train.epochs=5, and '
                "give several data files as one pattern in quotes."
            )
        key, text = split_key(match[1]), match[2]
        try:
            value, metadata = yaml_text.parse(text, override, at=key)
        except PacelineError:
            if text.startswith(("[", "{")):
                raise
            value, metadata = text, UserConfig()  # Invalid YAML, such as a lone quote, is plain text.
        if not text.startswith(("[", "{", "null", "~", '""', "''")) and value in (None, "", [None]) and text:
            value = text  # YAML reads text such as | or # as syntax.
        user_config.set(key, value, storage.redact(override))
        user_config.spellings |= metadata.spellings


def apply_recipe(user_config: UserConfig) -> Values:
    """Return the user's settings merged over those of the recipe that they name, if any."""
    if (name := user_config.get("recipe")) is None:
        return user_config.values
    folder = resources.files("paceline.config") / "recipes"
    names = sorted(
        file.name.removesuffix(".yaml") for file in folder.iterdir() if file.name.endswith(".yaml")
    )
    if name not in names:
        raise PacelineError(
            f'{user_config.place(("recipe",))}: there is no recipe "{name}". {suggest(name, names)}'
        )
    recipe, _ = yaml_text.parse((folder / f"{name}.yaml").read_text("utf-8"), name)
    return merge_over_defaults(recipe, user_config.values)


def merge_over_defaults(defaults: Values, values: Values) -> Values:
    """Merge `values` over `defaults`. Setting `train.epochs` or `train.steps` replaces both defaults."""
    result = deep_merge(defaults, values)
    train = values.get("train") or {}
    if train.get("epochs") or train.get("steps"):
        result["train"] |= {"epochs": train.get("epochs"), "steps": train.get("steps")}
    return result


def resolve(defaults: Values, user_config: UserConfig) -> Config:
    """Return the full validated config: the user's settings over the recipe's, over `defaults`."""
    return validate(Config, merge_over_defaults(defaults, apply_recipe(user_config)), user_config)


def _validate_partial(user_config: UserConfig) -> None:
    """Flatten the keys under `search` and validate the settings given so far, in place."""
    if isinstance(search := user_config.get("search"), dict):
        user_config.values["search"] = flatten_search_space(search)
    check_user_config(Config, user_config)


def _load_source(source: Any) -> UserConfig:
    """Return the config for a dict of settings, a config file, or data to use as `data.train`."""
    user_config = UserConfig()
    if isinstance(source, Mapping):
        user_config.values = _to_plain_values(source, (), user_config)
        return user_config
    if isinstance(source, str | os.PathLike) and _is_config(os.fspath(source)):
        return _load_file(os.fspath(source))
    user_config.set(("data", "train"), _to_plain_values(source, ("data", "train"), user_config), "the data")
    return user_config


def _is_config(location: str) -> bool:
    """Return whether a path is a config rather than data, from its extension or else its content."""
    name = storage.name_of(location).lower()
    if name.endswith((".yaml", ".yml", ".config", ".pbtxt")):
        return True
    if ("." in name and not name.endswith((".json", ".txt", ".cfg", ".conf"))) or location == "-":
        return False
    if not storage.exists(location) or storage.is_folder(location) or storage.size(location) > 100_000:
        return False
    if not storage.is_remote(location) and not storage.local_path(location).is_file():
        return False  # This may be a pipe, which reading would consume.
    try:
        with notices.silence():
            text = yaml_text.decode(storage.read(location), location)
        if _PIPELINE.search(text):
            return True
        return bool(_CONFIG_START.search(text)) and "train" in yaml_text.parse(text, location)[0]["data"]
    except (PacelineError, TypeError, KeyError):
        return False


def _load_file(location: str) -> UserConfig:
    """Load a YAML config or a TensorFlow `pipeline.config`, resolving paths from the file's folder."""
    name = storage.redact(location)
    text = yaml_text.decode(storage.read(location), name)
    if _PIPELINE.search(text):
        from paceline.config.pipeline import translate

        return translate(text, location)
    values, user_config = yaml_text.parse(text, name)
    if not isinstance(values, dict) or not values:
        raise PacelineError(
            f'{name}: this holds no settings. A config has sections such as "data:" and "heads:"; '
            "`paceline init` writes one."
        )
    user_config.values, user_config.places[()] = values, name
    _validate_partial(user_config)
    _resolve_paths(user_config.values, start=storage.parent(storage.resolve(location)))
    return user_config


def _to_plain_values(value: Any, key: Key, user_config: UserConfig) -> Any:
    """Convert path objects to strings, and move in-memory tables to `user_config.frames`."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if key in _SPLIT_KEYS and not isinstance(value, str | int | float | None):
        user_config.frames[key[1]] = value
        return IN_MEMORY
    if isinstance(value, Mapping):
        return {str(name): _to_plain_values(item, (*key, name), user_config) for name, item in value.items()}
    return value


def find_custom_classes(values: Values) -> dict[Key, str]:
    """Return the settings that name a class to import, as `module:Class`."""
    leaves = flatten_settings(values).items()
    return {key: value for key, value in leaves if key[-1] in ("type", "loss") and ":" in str(value)}


def is_path_key(key: Key) -> bool:
    """Return whether the setting at `key` holds a path."""
    vectors = key[0] in ("inputs", "heads") and len(key) > 2 and key[-1] == "vectors"
    return key in (*_SPLIT_KEYS, ("start_from", "run")) or (vectors and "arguments" not in key)


def _resolve_paths(values: Values, start: str) -> None:
    """Resolve every path in `values` against the folder `start`, in place."""
    for key, value in flatten_settings(values).items():
        if is_path_key(key) and isinstance(value, str) and value not in (IN_MEMORY, "-"):
            lookup(values, key[:-1])[key[-1]] = storage.resolve(value, start)


def split_key(text: str) -> Key:
    """Return the parts of a dotted key, undoing `to_dotted_key`."""
    # A key that stands alone has no value after it, so an equals sign needs no quotes.
    parts = re.findall(_KEY_PART.replace("[^.=]+", "[^.]+"), text, re.DOTALL)
    return tuple(
        part[1:-1].replace('""', '"') if re.fullmatch('".*"', part, re.DOTALL) else part for part in parts
    )
