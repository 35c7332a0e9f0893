"""Inspect the schema's type annotations, to validate keys and to document them."""

import types
import typing
from typing import Annotated, Any, Literal, Union

from paceline.config.section import Section


def alternatives(annotation: Any) -> list[Any]:
    """Return the types that an annotation allows, with unions and `Annotated` unwrapped."""
    origin = typing.get_origin(annotation)
    if origin is Annotated:
        return alternatives(typing.get_args(annotation)[0])
    if origin in (Union, types.UnionType):
        return [plain for part in typing.get_args(annotation) for plain in alternatives(part)]
    return [annotation]


def sections(allowed: list[Any]) -> list[type[Section]]:
    """Return the types in `allowed` that are config sections."""
    return [kind for kind in allowed if isinstance(kind, type) and issubclass(kind, Section)]


def items(allowed: list[Any], container: type) -> list[Any]:
    """Return the item types of the `dict` or `list` types in `allowed`, as chosen by `container`."""
    containers = [kind for kind in allowed if typing.get_origin(kind) is container]
    return [plain for kind in containers for plain in alternatives(typing.get_args(kind)[-1])]


def literals(allowed: list[Any]) -> list[Any]:
    """Return the values of the `Literal` types in `allowed`."""
    return [value for kind in allowed if typing.get_origin(kind) is Literal for value in kind.__args__]


def type_names(section: type[Section]) -> list[str]:
    """Return the values of the `type` key that select a section."""
    if "type" not in section.model_fields:
        return []
    return literals(alternatives(section.model_fields["type"].annotation)) or ["module:Class"]
