"""Adding up the scores of parts of the data."""

import dataclasses
from typing import Any, TypeVar

T = TypeVar("T")


def added(first: T, second: T) -> T:
    """Scores are dataclasses or dicts of things that `+` joins: counts, sums and lists."""
    one: Any = first
    other: Any = second
    if type(one) is dict:
        return {name: added(item, other[name]) for name, item in one.items()}  # type: ignore[return-value]
    if dataclasses.is_dataclass(one):
        return type(one)(**added(vars(one), vars(other)))  # type: ignore[operator]
    return one + other
