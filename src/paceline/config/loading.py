"""From a config file, a dict, flags and overrides to one set of stated settings."""

import os
import re
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

from paceline import notices, storage
from paceline.config import yaml_text
from paceline.config.schema import Config
from paceline.config.search import by_dotted_key
from paceline.config.user_config import IN_MEMORY, Key, Stated, Values, flattened, lookup, merged
from paceline.config.validation import check_stated, validate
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
    source: Any, flags: Sequence[tuple[Key, Any, str]] = (), overrides: Sequence[str] | Mapping[str, Any] = ()
) -> Stated:
    """`source` is a config file, a dict of settings or data. `flags` are (key, value, flag as typed)."""
    stated = _from_source(source)
    _check(stated)
    for key, value, place in flags:
        stated.set(key, _without_objects(value, key, stated), place)
    names_inputs = bool(stated.get("inputs"))
    apply_overrides(stated, overrides)
    if stated.get("inputs") and not names_inputs and stated.get("data", "infer_inputs") is None:
        # An override amends the inferred inputs, where a file or a flag lists them all.
        stated.set(("data", "infer_inputs"), True, "settings")
    _check(stated)
    if (train := stated.get("train") or {}).get("epochs", 1) is None and not train.get("steps"):
        raise PacelineError(
            f'{stated.place(("train", "epochs"))}: "train.epochs" is empty, and there is no "train.steps". '
            "Give one of them, or leave both out for the default."
        )
    _resolve_paths(stated.values, start="")
    return stated


def apply_overrides(stated: Stated, overrides: Sequence[str] | Mapping[str, Any]) -> None:
    if isinstance(overrides, Mapping):
        for name, value in overrides.items():
            key = split_key(name)
            stated.set(key, _without_objects(value, key, stated), f"override {name}")
        return
    for override in overrides:
        if not (match := _OVERRIDE.fullmatch(override)):
            raise PacelineError(
                f'"{override}" is not a setting. Write settings as key=value, such as train.epochs=5, and '
                "give several data files as one pattern in quotes."
            )
        key, text = split_key(match[1]), match[2]
        try:
            value, notes = yaml_text.parse(text, override, at=key, numbered=False)
        except PacelineError:
            if text.startswith(("[", "{")):
                raise
            value, notes = text, Stated()  # such as a lone quote or comma
        if not text.startswith(("[", "{", "null", "~", '""', "''")) and value in (None, "", [None]) and text:
            value = text  # such as | or #, which YAML reads as syntax
        stated.set(key, value, storage.redact(override))
        stated.spellings |= notes.spellings


def with_recipe(stated: Stated) -> Values:
    """The stated values over those of the recipe that they name."""
    if (name := stated.get("recipe")) is None:
        return stated.values
    folder = resources.files("paceline.config") / "recipes"
    if name not in (names := recipe_names()):
        raise PacelineError(
            f'{stated.place(("recipe",))}: there is no recipe "{name}". {suggest(name, names)}'
        )
    recipe, _ = yaml_text.parse((folder / f"{name}.yaml").read_text("utf-8"), name)
    return layered(recipe, stated.values)


def recipe_names() -> list[str]:
    files = (resources.files("paceline.config") / "recipes").iterdir()
    return sorted(file.name.removesuffix(".yaml") for file in files if file.name.endswith(".yaml"))


def layered(defaults: Values, values: Values) -> Values:
    """`values` over `defaults`. A stated length replaces the default one, in either unit."""
    result = merged(defaults, values)
    train = values.get("train") or {}
    if train.get("epochs") or train.get("steps"):
        result["train"] |= {"epochs": train.get("epochs"), "steps": train.get("steps")}
    return result


def resolve(defaults: Values, stated: Stated) -> Config:
    """The whole config: what was stated, over the recipe, over `defaults`."""
    return validate(Config, layered(defaults, with_recipe(stated)), stated)


def _check(stated: Stated) -> None:
    if isinstance(search := stated.get("search"), dict):
        stated.values["search"] = by_dotted_key(search)
    check_stated(Config, stated)


def _from_source(source: Any) -> Stated:
    stated = Stated()
    if isinstance(source, Mapping):
        stated.values = _without_objects(source, (), stated)
        return stated
    if isinstance(source, str | os.PathLike) and _is_config(os.fspath(source)):
        return _from_file(os.fspath(source))
    stated.set(("data", "train"), _without_objects(source, ("data", "train"), stated), "the data")
    return stated


def _is_config(location: str) -> bool:
    name = storage.name_of(location).lower()
    if name.endswith((".yaml", ".yml", ".config", ".pbtxt")):
        return True
    if ("." in name and not name.endswith((".json", ".txt", ".cfg", ".conf"))) or location == "-":
        return False
    if not storage.exists(location) or storage.is_folder(location) or storage.size(location) > 100_000:
        return False
    if not storage.is_remote(location) and not storage.local_path(location).is_file():
        return False  # a pipe, which reading would use up
    try:
        with notices.silenced():
            text = yaml_text.decode(storage.read(location), location)
        if _PIPELINE.search(text):
            return True
        return bool(_CONFIG_START.search(text)) and "train" in yaml_text.parse(text, location)[0]["data"]
    except (PacelineError, TypeError, KeyError):
        return False


def _from_file(location: str) -> Stated:
    name = storage.redact(location)
    text = yaml_text.decode(storage.read(location), name)
    if _PIPELINE.search(text):
        from paceline.config.pipeline import translate

        return translate(text, location)
    values, stated = yaml_text.parse(text, name)
    if not isinstance(values, dict) or not values:
        raise PacelineError(
            f'{name}: this holds no settings. A config has sections such as "data:" and "heads:"; '
            "`paceline init` writes one."
        )
    stated.values, stated.places[()] = values, name
    _check(stated)
    _resolve_paths(stated.values, start=storage.parent(storage.resolve(location)))
    return stated


def _without_objects(value: Any, key: Key, stated: Stated) -> Any:
    """Plain values. Tables given in place of paths are set aside in `stated.frames`."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if key in _SPLIT_KEYS and not isinstance(value, str | int | float | None):
        stated.frames[key[1]] = value
        return IN_MEMORY
    if isinstance(value, Mapping):
        return {str(name): _without_objects(item, (*key, name), stated) for name, item in value.items()}
    return value


def named_code(values: Values) -> dict[Key, str]:
    """The settings that name a class to import."""
    leaves = flattened(values).items()
    return {key: value for key, value in leaves if key[-1] in ("type", "loss") and ":" in str(value)}


def is_path_key(key: Key) -> bool:
    vectors = key[0] in ("inputs", "heads") and len(key) > 2 and key[-1] == "vectors"
    return key in (*_SPLIT_KEYS, ("start_from", "run")) or (vectors and "arguments" not in key)


def _resolve_paths(values: Values, start: str) -> None:
    for key, value in flattened(values).items():
        if is_path_key(key) and isinstance(value, str) and value not in (IN_MEMORY, "-"):
            lookup(values, key[:-1])[key[-1]] = storage.resolve(value, start)


def split_key(text: str) -> Key:
    """Return the parts of a dotted key, undoing `dotted`."""
    # A key that stands alone has no value after it, so an equals sign needs no quotes.
    parts = re.findall(_KEY_PART.replace("[^.=]+", "[^.]+"), text, re.DOTALL)
    return tuple(
        part[1:-1].replace('""', '"') if re.fullmatch('".*"', part, re.DOTALL) else part for part in parts
    )
