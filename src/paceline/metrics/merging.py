"""Adding up the scores of parts of the data."""

import dataclasses
from typing import Any, TypeVar, cast

T = TypeVar("T")


def added(first: T, second: T) -> T:
    """Scores are dataclasses or dicts of things that `+` joins: counts, sums and lists."""
    one: Any = first
    other: Any = second
    kind: Any = type(one)
    if kind is dict:
        return cast(T, {name: added(item, other[name]) for name, item in one.items()})
    if dataclasses.is_dataclass(one):
        return kind(**added(vars(one), vars(other)))
    return one + other
