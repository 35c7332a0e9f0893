"""Merge the metric accumulators of different parts of the data."""

import dataclasses
from typing import Any, TypeVar, cast

T = TypeVar("T")


def merge_accumulators(first: T, second: T) -> T:
    """Add two accumulators, which are dataclasses or dicts of counts, sums and lists, field by field."""
    one: Any = first
    other: Any = second
    kind: Any = type(one)
    if kind is dict:
        return cast(T, {name: merge_accumulators(item, other[name]) for name, item in one.items()})
    if dataclasses.is_dataclass(one):
        return kind(**merge_accumulators(vars(one), vars(other)))
    return one + other
