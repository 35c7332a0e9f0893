"""Rows that are dicts, from JSON or from Python, as columns whose types hold for every row."""

import datetime
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from paceline.data.cells import arrow
from paceline.data.cells.text import spell
from paceline.data.read.limits import MAX_NESTING
from paceline.data.read.table import column_names, require_width
from paceline.errors import PacelineError

_MAX_SPREAD = 200  # an object with more keys than this is a mapping, not a record


@dataclass
class FieldKinds:
    """The kinds of value that one field was seen to hold."""

    kinds: set[type] = field(default_factory=set)
    fields: dict[Any, "FieldKinds"] = field(default_factory=dict)
    items: "FieldKinds | None" = None

    def observe(self, value: Any, source: str, depth: int = 0) -> None:
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return
        kind = type(value)
        self.kinds.add(str if kind is int and abs(value) >= 2**63 else kind)
        if kind is not dict and kind is not list:
            return
        if depth >= MAX_NESTING:
            raise too_deep(source)
        if kind is list:
            self.items = self.items or FieldKinds()
            if (kinds := set(map(type, value))) <= {float, str}:
                self.items.kinds |= kinds
                return
            for item in value:
                self.items.observe(item, source, depth + 1)
        elif not depth or len(self.fields) <= _MAX_SPREAD:
            for key, item in value.items():
                inner = self.fields.get(key) or self.fields.setdefault(key, FieldKinds())
                inner.observe(item, source, depth + 1)
            require_width(len(self.fields), source)


class Columns:
    """A column for each field that was found. Those of an inner object are columns too, as "user.name"."""

    def __init__(self, found: FieldKinds, source: str) -> None:
        self._leaves = _leaves(found, ())
        self.names = column_names([".".join(map(str, path)) for path, _ in self._leaves], source)

    def table(self, rows: Sequence[Mapping[Any, Any] | None]) -> pa.Table:
        arrays = []
        for path, found in self._leaves:
            values: Sequence[Any] = rows
            for key in path:
                values = [value.get(key) if isinstance(value, dict) else None for value in values]
            arrays.append(_array(values, found))
        return pa.Table.from_arrays(arrays, self.names)


def too_deep(source: str) -> PacelineError:
    return PacelineError(
        f"{source}: values are nested more than {MAX_NESTING} deep, which is the limit. Flatten them."
    )


def _leaves(found: FieldKinds, path: tuple[Any, ...]) -> list[tuple[tuple[Any, ...], FieldKinds]]:
    if path and not (found.kinds == {dict} and 0 < len(found.fields) <= _MAX_SPREAD):
        return [(path, found)]
    return [leaf for key, inner in found.fields.items() for leaf in _leaves(inner, (*path, key))]


def _array(values: Sequence[Any], found: FieldKinds) -> pa.Array:
    values = [None if isinstance(value, float) and math.isnan(value) else value for value in values]
    for kinds, dtype in (({bool}, np.bool_), ({int}, np.int64), ({int, float}, np.float64)):
        if found.kinds and found.kinds <= kinds:
            return arrow.numbers(values, dtype)
    if found.kinds == {datetime.timedelta}:
        return pa.array(values, pa.duration("us"))
    if found.kinds == {dict} and not found.fields:
        return pa.nulls(len(values), pa.string())
    if found.kinds == {bytes}:
        return arrow.binaries(values)
    if found.kinds == {list} and found.items and dict not in found.items.kinds:
        items = _array([item for value in values for item in value or ()], found.items)
        return arrow.lists([None if value is None else len(value) for value in values], items)
    return arrow.strings([spell(value) for value in values])
