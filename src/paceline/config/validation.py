"""Checking settings against the schema, with errors that name the file and line."""

import json
import re
import shlex
from collections.abc import Collection
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from paceline.config import shapes
from paceline.config.encoders import kind_of
from paceline.config.section import Section
from paceline.config.user_config import Key, Stated, Values, dotted, flattened
from paceline.errors import PacelineError, closest, quoted, shorten, suggest

S = TypeVar("S", bound=Section)

_NOT_STATED_YET = ("missing", "union_tag_not_found")


def check_stated(schema: type[Section], stated: Stated) -> None:
    """Check what can be checked before the data has supplied the rest, and tidy it in place."""
    stated.values = _tidied([schema], stated.values, (), stated, schema)
    try:
        schema.model_validate(stated.values)
    except ValidationError as error:
        if faults := [fault for fault in error.errors() if fault["type"] not in _NOT_STATED_YET]:
            raise _explain(faults, stated.values, stated) from None


def validate(schema: type[S], values: Values, stated: Stated) -> S:
    """The typed settings for `values`, of which the user gave the `stated` part."""
    values = _tidied([schema], values, (), stated, schema, complete=True)
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise _explain(error.errors(), values, stated) from None


def _tidied(
    allowed: list[Any], value: Any, key: Key, stated: Stated, root: type[Section], complete: bool = False
) -> Any:
    """Refuse unknown keys and types, and expand the short forms."""

    def inner(kinds: list[Any], name: str, item: Any) -> Any:
        return _tidied(kinds, item, (*key, name), stated, root, complete)

    sections = shapes.sections(allowed)
    typed = any(shapes.type_names(section) for section in sections)
    if isinstance(value, str) and typed and value not in shapes.literals(allowed):
        value = {"type": value}  # `encoder: lstm`
    named_sections = shapes.sections(shapes.items(allowed, dict))
    if named_sections and isinstance(value, list) and all(isinstance(name, str) for name in value):
        value = {name: {} for name in value}  # `heads: [team, priority]`
    if value is None and (sections or named_sections) and type(None) not in allowed:
        value = {}

    if isinstance(value, dict) and sections:
        if complete and len(sections) > 1 and "type" not in value:
            value = {"type": shapes.type_names(sections[0])[0], **value}
        fields = _fields(sections, value, key, stated, root)
        return {name: inner(fields[name], name, item) for name, item in value.items()}
    if isinstance(value, dict) and (kinds := shapes.items(allowed, dict)):
        return {str(name): inner(kinds, str(name), item) for name, item in value.items()}
    if isinstance(value, list | tuple) and (kinds := shapes.items(allowed, list)):
        return [inner(kinds, str(i), item) for i, item in enumerate(value)]
    if isinstance(value, int | float) and set(allowed) - {type(None)} == {str}:
        return stated.spellings.get(key, str(value))
    return value


def _fields(
    sections: list[type[Section]], value: Values, key: Key, stated: Stated, root: type[Section]
) -> dict[str, list[Any]]:
    """The types allowed for each key of a section."""
    kind, variants = kind_of(value), sections
    if kind is not None and (names := [name for section in sections for name in shapes.type_names(section)]):
        variants = [section for section in sections if kind in shapes.type_names(section)]
        if not variants:
            at, hint = (*key, "type"), suggest(kind, names)
            if len(key) == 2 and (cut := re.fullmatch(r"(.*?)\.(\w+=.*)", kind)):  # inputs.a=b.type=number
                hint = _quoting(f"{dotted((key[0], f'{key[1]}={cut[1]}'))}.{cut[2]}")
            raise PacelineError(f'{stated.place(at)}: "{dotted(at)}" cannot be "{shorten(kind)}". {hint}')
    fields: dict[str, list[Any]] = {}
    for section in variants:
        for name, field in section.model_fields.items():
            fields.setdefault(name, []).extend(shapes.alternatives(field.annotation))
    for name in value:
        if name not in fields:
            at = (*key, str(name))
            owners = [shapes.type_names(other)[0] for other in sections if name in other.model_fields]
            hint = (
                f'It belongs to type {quoted(owners)}, and "{dotted((*key, "type"))}" is "{kind}".'
                if owners
                else _dot_hint(at, value[name], fields) or _key_hint(at, list(fields), root)
            )
            raise PacelineError(f'{stated.place(at)}: unknown key "{shorten(dotted(at))}". {hint}')
    return fields


def _dot_hint(key: Key, value: Any, known: Collection[str]) -> str | None:
    """For a column such as Sepal.Length, whose name an override has cut at its dots."""
    if len(key) != 3 or key[0] not in ("inputs", "heads") or not isinstance(value, dict) or not value:
        return None
    rest = (key[2], *next(iter(flattened(value))))
    cut = next((i for i, part in enumerate(rest) if part in known), 0)
    if not cut or closest(key[2], ["encoder", "augment"]):  # or is it a misspelt section?
        return None
    return _quoting(dotted((key[0], ".".join([key[1], *rest[:cut]]), *rest[cut:])) + "=VALUE")


def _quoting(override: str) -> str:
    return f"If a column's name has a dot or an equals sign, put it in double quotes: {shlex.quote(override)}"


def _key_hint(key: Key, siblings: list[str], root: type[Section]) -> str:
    elsewhere = _keys_by_name(root)
    if key[-1] in elsewhere:
        return f'Did you mean "{dotted(elsewhere[key[-1]])}"?'
    if match := closest(key[-1], siblings):
        return f'Did you mean "{dotted((*key[:-1], match))}"?'
    if match := closest(key[-1], elsewhere):
        return f'Did you mean "{dotted(elsewhere[match])}"?'
    return f"The keys here are {quoted(siblings, limit=30)}."


def _keys_by_name(root: type[Section]) -> dict[str, Key]:
    """The shallowest key that ends in each name."""
    found: dict[str, Key] = {}
    queue: list[tuple[Key, type[Section]]] = [((), root)]
    for prefix, section in queue:
        for name, field in section.model_fields.items():
            found.setdefault(name, (*prefix, name))
            inside = shapes.sections(shapes.alternatives(field.annotation))
            queue += [((*prefix, name), child) for child in inside]
    return found | {"learning_rate": found["lr"]}


def _explain(faults: list[ErrorDetails], values: Values, stated: Stated) -> PacelineError:
    located = [(_locate(fault, values), fault) for fault in faults]
    key, value = max((place for place, _ in located), key=lambda place: len(place[0]))
    faults = [fault for (at, _), fault in located if at == key]
    if faults[0]["type"] == "missing":
        return PacelineError(f'{stated.place(key)}: "{dotted(key)}" is missing. Add it.')
    # A union fails once for each alternative; those that got past the type check say the most.
    specific = [fault for fault in faults if not fault["type"].endswith("_type")] or faults
    wanted = " or ".join(dict.fromkeys(_wanted(fault) for fault in specific))
    shown = shorten(json.dumps(value, default=str, ensure_ascii=False))
    return PacelineError(f'{stated.place(key)}: "{dotted(key)}" is {shown}, but it {wanted}.')


def _wanted(fault: ErrorDetails) -> str:
    if fault["type"] in ("model_type", "dict_type", "model_attributes_type", "union_tag_not_found"):
        return "should be a section of keys and values"
    if fault["type"] == "bool_type":
        return "should be true or false"
    return fault["msg"].removeprefix("Value error, ").removeprefix("Input ").removeprefix("String ")


def _locate(fault: ErrorDetails, values: Any) -> tuple[Key, Any]:
    """The key and value of a fault. Its `loc` also holds the names of union members, which are no keys."""
    key: list[str] = []
    tag_passed = False
    for part in fault["loc"]:
        if isinstance(values, dict) and not tag_passed and part == kind_of(values):
            tag_passed = True
        elif (isinstance(values, dict) and part in values) or (
            isinstance(values, list) and isinstance(part, int)
        ):
            key.append(str(part))
            values, tag_passed = values[part], False  # type: ignore[index]
    if fault["type"] == "missing":
        key.append(str(fault["loc"][-1]))
    return tuple(key), values
