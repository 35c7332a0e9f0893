"""Validate settings against the schema, with errors that name the file and line."""

import json
import re
import shlex
from collections.abc import Collection
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from paceline.config import shapes
from paceline.config.encoders import get_section_type
from paceline.config.section import Section
from paceline.config.user_config import Key, UserConfig, Values, flatten_settings, to_dotted_key
from paceline.errors import PacelineError, find_closest, quote_all, shorten, suggest

S = TypeVar("S", bound=Section)

_MISSING_VALUE_ERRORS = ("missing", "union_tag_not_found")


def check_user_config(schema: type[Section], user_config: UserConfig) -> None:
    """Validate and normalise the user's settings in place, allowing for keys that the data will supply."""
    user_config.values = _normalize([schema], user_config.values, (), user_config, schema)
    try:
        schema.model_validate(user_config.values)
    except ValidationError as error:
        if errors := [detail for detail in error.errors() if detail["type"] not in _MISSING_VALUE_ERRORS]:
            raise _build_error(errors, user_config.values, user_config) from None


def validate(schema: type[S], values: Values, user_config: UserConfig) -> S:
    """Return `values` as a validated `schema`. `user_config` tells errors where each setting came from."""
    values = _normalize([schema], values, (), user_config, schema, complete=True)
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise _build_error(error.errors(), values, user_config) from None


def _normalize(
    allowed: list[Any],
    value: Any,
    key: Key,
    user_config: UserConfig,
    root: type[Section],
    complete: bool = False,
) -> Any:
    """Return `value` with its shorthand forms expanded, and reject unknown keys and types.

    `allowed` lists the types that the schema permits at `key`. With `complete`, a section that has several
    variants and no `type` gets the first one.
    """

    def normalize_child(kinds: list[Any], name: str, item: Any) -> Any:
        return _normalize(kinds, item, (*key, name), user_config, root, complete)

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
        fields = _resolve_fields(sections, value, key, user_config, root)
        return {name: normalize_child(fields[name], name, item) for name, item in value.items()}
    if isinstance(value, dict) and (kinds := shapes.items(allowed, dict)):
        return {str(name): normalize_child(kinds, str(name), item) for name, item in value.items()}
    if isinstance(value, list | tuple) and (kinds := shapes.items(allowed, list)):
        return [normalize_child(kinds, str(i), item) for i, item in enumerate(value)]
    if isinstance(value, int | float) and set(allowed) - {type(None)} == {str}:
        return user_config.spellings.get(key, str(value))
    return value


def _resolve_fields(
    sections: list[type[Section]], value: Values, key: Key, user_config: UserConfig, root: type[Section]
) -> dict[str, list[Any]]:
    """Return the types allowed for each key of a section, and raise on an unknown key or `type`."""
    kind, variants = get_section_type(value), sections
    if kind is not None and (names := [name for section in sections for name in shapes.type_names(section)]):
        variants = [section for section in sections if kind in shapes.type_names(section)]
        if not variants:
            at, hint = (*key, "type"), suggest(kind, names)
            if len(key) == 2 and (cut := re.fullmatch(r"(.*?)\.(\w+=.*)", kind)):  # inputs.a=b.type=number
                hint = _format_quoting_hint(f"{to_dotted_key((key[0], f'{key[1]}={cut[1]}'))}.{cut[2]}")
            raise PacelineError(
                f'{user_config.place(at)}: "{to_dotted_key(at)}" cannot be "{shorten(kind)}". {hint}'
            )
    fields: dict[str, list[Any]] = {}
    for section in variants:
        for name, field in section.model_fields.items():
            fields.setdefault(name, []).extend(shapes.alternatives(field.annotation))
    allows_extra = sections[0].model_config["extra"] == "allow"
    for name in value:
        if name not in fields and isinstance(value[name], dict) and allows_extra:
            fields[name] = []
        elif name not in fields:
            at = (*key, str(name))
            owners = [shapes.type_names(other)[0] for other in sections if name in other.model_fields]
            hint = (
                f'It belongs to type {quote_all(owners)}, and "{to_dotted_key((*key, "type"))}" is "{kind}".'
                if owners
                else _suggest_quoted_column(at, value[name], fields) or _suggest_key(at, list(fields), root)
            )
            raise PacelineError(
                f'{user_config.place(at)}: unknown key "{shorten(to_dotted_key(at))}". {hint}'
            )
    return fields


def _suggest_quoted_column(key: Key, value: Any, known: Collection[str]) -> str | None:
    """Return a hint to quote a column name, such as Sepal.Length, if an override split it at its dots."""
    if len(key) != 3 or key[0] not in ("inputs", "heads") or not isinstance(value, dict) or not value:
        return None
    rest = (key[2], *next(iter(flatten_settings(value))))
    cut = next((i for i, part in enumerate(rest) if part in known), 0)
    if not cut or find_closest(key[2], ["encoder", "augment"]):  # It may be a misspelt section.
        return None
    return _format_quoting_hint(
        to_dotted_key((key[0], ".".join([key[1], *rest[:cut]]), *rest[cut:])) + "=VALUE"
    )


def _format_quoting_hint(override: str) -> str:
    return f"If a column's name has a dot or an equals sign, put it in double quotes: {shlex.quote(override)}"


def _suggest_key(key: Key, siblings: list[str], root: type[Section]) -> str:
    """Return a hint for an unknown key: a similar key here or elsewhere, or else the valid keys."""
    elsewhere = _index_keys_by_name(root)
    if key[-1] in elsewhere:
        return f'Did you mean "{to_dotted_key(elsewhere[key[-1]])}"?'
    if match := find_closest(key[-1], siblings):
        return f'Did you mean "{to_dotted_key((*key[:-1], match))}"?'
    if match := find_closest(key[-1], elsewhere):
        return f'Did you mean "{to_dotted_key(elsewhere[match])}"?'
    return f"The keys here are {quote_all(siblings, limit=30)}."


def _index_keys_by_name(root: type[Section]) -> dict[str, Key]:
    """Map each field name to the shallowest key that ends in it."""
    found: dict[str, Key] = {}
    queue: list[tuple[Key, type[Section]]] = [((), root)]
    for prefix, section in queue:
        for name, field in section.model_fields.items():
            found.setdefault(name, (*prefix, name))
            inside = shapes.sections(shapes.alternatives(field.annotation))
            queue += [((*prefix, name), child) for child in inside]
    return found | {"learning_rate": found["lr"]}


def _build_error(errors: list[ErrorDetails], values: Values, user_config: UserConfig) -> PacelineError:
    """Turn pydantic's errors into one error that names the deepest invalid key and where it was set."""
    located = [(_locate_error(detail, values), detail) for detail in errors]
    key, value = max((place for place, _ in located), key=lambda place: len(place[0]))
    errors = [detail for (at, _), detail in located if at == key]
    subject = f'{user_config.place(key)}: "{to_dotted_key(key)}"'
    if errors[0]["type"] == "missing":
        return PacelineError(f"{subject} is missing. Add it.")
    # A union fails once for each alternative; those that got past the type check say the most.
    specific = [detail for detail in errors if not detail["type"].endswith("_type")] or errors
    expected = " or ".join(dict.fromkeys(_describe_expected(detail) for detail in specific))
    value_text = shorten(json.dumps(value, default=str, ensure_ascii=False))
    return PacelineError(f"{subject} is {value_text}, but it {expected}.")


def _describe_expected(detail: ErrorDetails) -> str:
    """Return what a pydantic error expected, as a phrase such as "should be true or false"."""
    if detail["type"] in ("model_type", "dict_type", "model_attributes_type", "union_tag_not_found"):
        return "should be a section of keys and values"
    if detail["type"] == "bool_type":
        return "should be true or false"
    return detail["msg"].removeprefix("Value error, ").removeprefix("Input ").removeprefix("String ")


def _locate_error(detail: ErrorDetails, values: Any) -> tuple[Key, Any]:
    """Return the key and value of a pydantic error, skipping the union tags that its `loc` also holds."""
    key: list[str] = []
    tag_passed = False
    for part in detail["loc"]:
        if isinstance(values, dict) and not tag_passed and part == get_section_type(values):
            tag_passed = True
        elif (isinstance(values, dict) and part in values) or (
            isinstance(values, list) and isinstance(part, int)
        ):
            key.append(str(part))
            values, tag_passed = values[part], False  # type: ignore[index]
    if detail["type"] == "missing":
        key.append(str(detail["loc"][-1]))
    return tuple(key), values
