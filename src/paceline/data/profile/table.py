"""What each column of a table holds, from one pass in bounded memory."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType

import numpy as np
import pyarrow as pa

from paceline import notices
from paceline.config.data import Data
from paceline.data.cells import arrow
from paceline.data.cells.dates import DateFormat, date_doubt
from paceline.data.cells.labels import merge_counts, split_cell
from paceline.data.cells.numbers import NumberFormat, number_doubt
from paceline.data.profile.tally import Tally
from paceline.data.profile.types import Evidence, Inferred, input_type, target_type
from paceline.data.read import Table
from paceline.errors import PacelineError, counted, quoted, suggest

_CELLS_HELD = 1_000_000  # distinct cells in memory, over all columns
LABELLED = ("category", "multilabel")


@dataclass(frozen=True)
class ColumnProfile:
    name: str
    type: str
    missing: int
    distinct: int
    values: dict[str, int] = field(default_factory=dict)  # labels in their commonest spelling, largest first
    mean_length: float = 0.0
    number_format: NumberFormat = field(default_factory=NumberFormat)
    date_format: DateFormat = field(default_factory=DateFormat)
    separator: str | None = None
    shape: tuple[int, ...] | None = None
    unusable: str | None = None  # why it is not an input by default, as a clause: "it is constant"
    unusable_code: str | None = None  # the same for programs: "constant"
    misfits: tuple[str, ...] = ()  # some cells of a number or date column that are neither that nor missing


@dataclass(frozen=True)
class TableProfile:
    rows: int
    columns: dict[str, ColumnProfile]
    name: str = "the data"


def profile_table(
    table: Table,
    data: Data,
    *,
    targets: Sequence[str] = (),
    declared: Mapping[str, str] = MappingProxyType({}),
) -> TableProfile:
    """`declared` holds the types that the user stated. Names are the table's own."""
    for name in targets:
        if name not in table.columns:
            raise PacelineError(f'{table.name}: there is no column "{name}". {suggest(name, table.columns)}')
    capacity = max(2_000, min(50_000, _CELLS_HELD // len(table.columns)))
    tallies = {name: Tally(data.missing, capacity) for name in table.columns}
    rows = _count(table, tallies, targets, declared)
    columns = {name: Evidence(name, tally, data.read) for name, tally in tallies.items()}
    types = {name: _inferred(cells, name in targets, declared.get(name)) for name, cells in columns.items()}
    # Labels have to be counted in full, and only now is it known which columns hold them.
    labelled = (name for name, inferred in types.items() if inferred.type in LABELLED and not inferred.flaw)
    if again := {name: Tally(data.missing, sys.maxsize) for name in labelled if tallies[name].full}:
        _count(table, again, targets, declared)
        columns |= {name: Evidence(name, tally, data.read) for name, tally in again.items()}
    usual = _usual_formats(columns, types)
    profiles = {
        name: _profile(columns[name], types[name], usual, table, data, name in targets) for name in columns
    }
    return TableProfile(rows, profiles, table.name)


def _count(
    table: Table, tallies: dict[str, Tally], targets: Sequence[str], declared: Mapping[str, str]
) -> int:
    rows = 0
    for chunk in table.chunks():
        rows += len(chunk)
        for name, tally in tallies.items():
            array = chunk.column(name)
            listed = declared.get(name) == "multilabel" or (name in targets and _holds_integer_lists(array))
            tally.add(array, lists_as_labels=listed)
    return rows


def _holds_integer_lists(array: pa.Array) -> bool:
    return arrow.is_list(array.type) and pa.types.is_integer(array.type.value_type)


def _inferred(cells: Evidence, is_target: bool, declared: str | None) -> Inferred:
    inferred = target_type(cells) if is_target else input_type(cells)
    if not declared:
        return inferred
    return Inferred(declared, inferred.flaw if is_target or not cells.tally.present else None, inferred.shape)


def _usual_formats(columns: dict[str, Evidence], types: dict[str, Inferred]) -> tuple[str | None, str | None]:
    """The decimal mark and the date order that the other columns agree on, for one that could have either."""
    numbers = [columns[name] for name, inferred in types.items() if inferred.type == "number"]
    marks = {cells.decimal.decimal for cells in numbers if not arrow.is_number(cells.tally.kind)} - {None}
    orders = {columns[name].order.order for name in types if types[name].type == "date"} - {None}
    return marks.pop() if len(marks) == 1 else None, orders.pop() if len(orders) == 1 else None


def _profile(
    cells: Evidence,
    inferred: Inferred,
    usual: tuple[str | None, str | None],
    table: Table,
    data: Data,
    is_target: bool,
) -> ColumnProfile:
    tally = cells.tally
    place = f'{table.name}, column "{cells.name}"'
    known = ColumnProfile(
        cells.name,
        inferred.type,
        tally.blank + (tally.marked if inferred.type in ("number", "date") else 0),
        tally.distinct,
        mean_length=cells.mean_length,
        shape=inferred.shape,
        unusable=inferred.flaw.clause if inferred.flaw else None,
        unusable_code=inferred.flaw.code if inferred.flaw else None,
    )
    if inferred.type == "number":
        # Semicolons between cells are a sign that the comma is taken.
        european = table.delimiter == ";"
        comma = european and "," in (cells.decimal.doubtful or "")
        format = NumberFormat(cells.decimal.decimal or usual[0] or ("," if comma else "."))
        if (cell := cells.decimal.doubtful) and usual[0] != ".":
            doubt = number_doubt(cell, format, also_plain=european)
            if doubt and not (usual[0] and "," in cell):
                notices.warn(f"{place}: {doubt}")
        values = _merged(tally.counts, place, data, quiet=True) if is_target and tally.distinct <= 100 else {}
        return replace(known, number_format=format, misfits=_misfits(cells, cells.numbers[1]), values=values)
    if inferred.type == "date":
        order = DateFormat(cells.order.order or usual[1] or "mdy")
        if cells.order.doubtful and not usual[1]:
            notices.warn(f"{place}: {date_doubt(cells.order.doubtful, order)}")
        return replace(known, date_format=order, misfits=_misfits(cells, cells.dates[1]))
    if inferred.type == "multilabel":
        seen = (mark for mark in "|;," if any(mark in cell for cell in tally.counts))
        separator = cells.separator or next(seen, "|")
        values = _merged(_split_counts(tally.counts, separator, data), place, data)
        return replace(known, values=values, distinct=len(values), separator=separator)
    if inferred.type == "category" and known.unusable_code != "id-like" and tally.counts:
        values = _merged(tally.counts, place, data)
        return replace(known, values=values, distinct=len(values))
    return known


def _misfits(cells: Evidence, bad: np.ndarray) -> tuple[str, ...]:
    return tuple(cells.array.filter(arrow.from_numpy(bad))[:5].to_pylist())


def _split_counts(counts: Mapping[str, int], separator: str, data: Data) -> Counter[str]:
    labels: Counter[str] = Counter()
    for cell, count in counts.items():
        for label in split_cell(cell, separator) or ():
            if label not in data.missing:
                labels[label] += count
    return labels


def _merged(counts: Mapping[str, int], place: str, data: Data, *, quiet: bool = False) -> dict[str, int]:
    values, merged = merge_counts(counts, data.merge_labels)
    if merged and not quiet:
        examples = "; ".join(quoted(spellings, 3) for spellings in list(merged.values())[:3])
        notices.warn(
            f"{place}: merged the spellings of {counted(len(merged), 'label')} ({examples}). "
            "To keep them apart, set data.merge_labels=false."
        )
    return values
