"""Converts rows that are dicts, from JSON or from Python, to columns whose types hold for every row."""

import datetime
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from paceline.data.cells import arrow
from paceline.data.cells.text import format_cell
from paceline.data.read.limits import MAX_NESTING, nesting_error, require_width
from paceline.data.read.table import column_names

_MAX_FLATTENED_KEYS = 200  # an object with more keys than this is a mapping, not a record


@dataclass
class FieldKinds:
    """Records the types of value that a field was seen to hold, and those of its subfields and items."""

    kinds: set[type] = field(default_factory=set)
    fields: dict[Any, "FieldKinds"] = field(default_factory=dict)
    items: "FieldKinds | None" = None

    def observe(self, value: Any, source: str, depth: int = 0) -> None:
        """Record a value's type, and recurse into it if it is a dict or a list."""
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return
        kind = type(value)
        self.kinds.add(str if kind is int and abs(value) >= 2**63 else kind)
        if kind is not dict and kind is not list:
            return
        if depth >= MAX_NESTING:
            raise nesting_error(source)
        if kind is list:
            self.items = self.items or FieldKinds()
            if (kinds := set(map(type, value))) <= {float, str}:
                self.items.kinds |= kinds
                return
            for item in value:
                self.items.observe(item, source, depth + 1)
        elif not depth or len(self.fields) <= _MAX_FLATTENED_KEYS:
            for key, item in value.items():
                inner = self.fields.get(key) or self.fields.setdefault(key, FieldKinds())
                inner.observe(item, source, depth + 1)
            require_width(len(self.fields), source)


class Columns:
    """Gives a column to each field that was found. A nested object's fields are named as in "user.name"."""

    def __init__(self, field_kinds: FieldKinds, source: str) -> None:
        self._leaves = _find_leaves(field_kinds, ())
        self.names = column_names([".".join(map(str, path)) for path, _ in self._leaves], source)

    def table(self, rows: Sequence[Mapping[Any, Any] | None]) -> pa.Table:
        arrays = []
        for path, field_kinds in self._leaves:
            values: Sequence[Any] = rows
            for key in path:
                values = [value.get(key) if isinstance(value, dict) else None for value in values]
            arrays.append(to_arrow(values, field_kinds))
        return pa.Table.from_arrays(arrays, self.names)


def _find_leaves(field_kinds: FieldKinds, path: tuple[Any, ...]) -> list[tuple[tuple[Any, ...], FieldKinds]]:
    """Return the key path and the types of each field that becomes a column."""
    if path and not (field_kinds.kinds == {dict} and 0 < len(field_kinds.fields) <= _MAX_FLATTENED_KEYS):
        return [(path, field_kinds)]
    return [leaf for key, inner in field_kinds.fields.items() for leaf in _find_leaves(inner, (*path, key))]


def to_arrow(values: Sequence[Any], field_kinds: FieldKinds) -> pa.Array:
    """Return values as an Arrow array of the one type that fits the field, or else as text."""
    values = [None if isinstance(value, float) and math.isnan(value) else value for value in values]
    for kinds, dtype in (({bool}, np.bool_), ({int}, np.int64), ({int, float}, np.float64)):
        if field_kinds.kinds and field_kinds.kinds <= kinds:
            return arrow.numbers(values, dtype)
    if field_kinds.kinds == {datetime.timedelta}:
        return pa.array(values, pa.duration("us"))
    if field_kinds.kinds == {dict} and not field_kinds.fields:
        return pa.nulls(len(values), pa.string())
    if field_kinds.kinds == {bytes}:
        return arrow.binaries(values)
    if field_kinds.kinds == {list} and field_kinds.items and dict not in field_kinds.items.kinds:
        items = to_arrow([item for value in values for item in value or ()], field_kinds.items)
        return arrow.lists([None if value is None else len(value) for value in values], items)
    return arrow.strings([format_cell(value) for value in values])
