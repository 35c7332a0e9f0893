"""Merge the metric accumulators of different parts of the data."""

import dataclasses
from typing import Any


def merge_accumulators(first: Any, second: Any) -> Any:
    """Add two accumulators, which are dataclasses or dicts of counts, sums and lists, field by field."""
    kind: Any = type(first)
    if kind is dict:
        return {name: merge_accumulators(item, second[name]) for name, item in first.items()}
    if dataclasses.is_dataclass(first):
        return kind(**merge_accumulators(vars(first), vars(second)))
    return first + second
