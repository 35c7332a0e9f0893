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
from paceline.config.user_config import Values
from paceline.data.cells import arrow
from paceline.data.cells.dates import DateFormat, choose_last_year, parse_dates
from paceline.data.cells.labels import label_key, merge_counts, split_cell
from paceline.data.cells.matching import means_no_label
from paceline.data.cells.numbers import LARGEST, NumberFormat, parse_numbers
from paceline.data.cells.text import matches
from paceline.data.column_formats import Spelling
from paceline.data.profile.tally import Tally
from paceline.data.profile.types import Evidence, Inferred, bookkeeping, input_type, target_type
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
    is_whole: bool = False  # whether a number column holds only whole numbers
    misfits: tuple[str, ...] = ()  # some cells of a number or date column that are neither that nor missing
    usual_range: tuple[float, float] | None = None  # of a target's numbers; any beyond it are outliers
    dtype: str = ""  # what a frame declares, as in Part.dtypes

    @property
    def is_date(self) -> bool:
        return self.type == "date"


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
    heads: Mapping[str, Values] = MappingProxyType({}),
) -> TableProfile:
    """`declared` holds the stated types, and `heads` the stated settings. Names are the table's own."""
    for name in targets:
        if name not in table.columns:
            raise PacelineError(f'{table.name}: there is no column "{name}". {suggest(name, table.columns)}')
    capacity = max(2_000, min(50_000, _CELLS_HELD // len(table.columns)))
    tallies = {name: Tally(data.missing, capacity) for name in table.columns}
    rows = _count(table, tallies, targets, declared)
    columns = {name: Evidence(name, tally, data.read) for name, tally in tallies.items()}
    types = {
        name: _inferred(cells, table.columns, name in targets, declared.get(name))
        for name, cells in columns.items()
    }
    for name, dtype in table.dtypes.items():
        # A frame's categories are names, whatever they look like. Texts and dates keep their richer reading.
        is_categorical = dtype.startswith(("category", "interval")) and name not in declared
        if is_categorical and types[name].type in ("number", "multilabel", "vector"):
            types[name] = Inferred("category", types[name].flaw)
    if (
        (time := types.get(data.time or ""))
        and time.flaw
        and time.flaw.code == "id-like"
        and time.type == "number"
    ):
        types[data.time or ""] = replace(time, flaw=None)  # each row may well have a time of its own
    # Labels have to be counted in full, and only now is it known which columns hold them.
    labelled = (name for name, inferred in types.items() if inferred.type in LABELLED and not inferred.flaw)
    if again := {name: Tally(data.missing, sys.maxsize) for name in labelled if tallies[name].full}:
        _count(table, again, targets, declared)
        columns |= {name: Evidence(name, tally, data.read) for name, tally in again.items()}
    spelling, profiles = Spelling(data, table), {}
    for name, cells in columns.items():
        place, head = f'{table.name}, column "{name}"', (heads.get(name) or {}) if name in targets else None
        profile = _profile(cells, types[name], spelling, place, data, head)
        profiles[name] = replace(profile, dtype=table.dtypes.get(name, ""))
        if name in spelling.doubts:
            notices.warn(f"{place}: {spelling.doubts[name]}")
    return TableProfile(rows, profiles, table.name)


def _count(
    table: Table, tallies: dict[str, Tally], targets: Sequence[str], declared: Mapping[str, str]
) -> int:
    rows = 0
    for chunk in table.chunks():
        rows += len(chunk)
        for name, tally in tallies.items():
            array = chunk.column(name)
            if name in targets and arrow.is_tensor(array.type) and len(array.type.shape) == 1:
                array = array.storage
            listed = declared.get(name) == "multilabel" or (name in targets and _are_label_lists(array))
            tally.add(array, lists_as_labels=listed)
    return rows


def _are_label_lists(array: pa.Array) -> bool:
    """Whether a target's lists are of label ids, or of a yes or no for each label."""
    if not arrow.is_list(array.type):
        return False
    if pa.types.is_floating(array.type.value_type):
        return bool(np.isin(arrow.to_numpy(array.flatten()), (0, 1)).all())
    return pa.types.is_integer(array.type.value_type) or pa.types.is_boolean(array.type.value_type)


def _inferred(cells: Evidence, columns: Sequence[str], is_target: bool, declared: str | None) -> Inferred:
    inferred = target_type(cells) if is_target else input_type(cells)
    if declared:
        is_flawed = (is_target and inferred.type != "text") or not cells.tally.present
        return Inferred(declared, inferred.flaw if is_flawed else None, inferred.shape)
    if not is_target and (flaw := bookkeeping(cells, inferred, columns)):
        return replace(inferred, flaw=flaw)
    return inferred


def _profile(
    cells: Evidence, inferred: Inferred, spelling: Spelling, place: str, data: Data, head: Values | None
) -> ColumnProfile:
    """`head` has what was stated about a target, and is None for another column."""
    tally = cells.tally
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
        is_spelled = not (cells.is_clock or arrow.is_number(tally.kind))
        format = NumberFormat(spelling.decimal(cells.name, None) if is_spelled else ".", cells.is_clock)
        numbers, bad = (
            cells.numbers if format.decimal == cells.decimal else parse_numbers(cells.array, format)
        )
        known = replace(known, number_format=format, misfits=_misfits(cells, bad))
        known = replace(known, is_whole=not np.nan_to_num(numbers % 1).any())
        if cells.is_clock and (doubt := _clock_doubt(cells)):
            notices.warn(f"{place}: {doubt}")
        if head is None:
            return known
        values = _merged(tally.counts, place, data, quiet=True) if tally.distinct <= 100 else {}
        return replace(known, values=values, usual_range=_usual_range(numbers))
    if inferred.type == "date":
        order = DateFormat(spelling.date_order(cells.name, None))
        seconds, bad = cells.dates if order.order == cells.order else parse_dates(cells.array, order)
        order = replace(order, last_year=choose_last_year(cells.name, cells.array, seconds))
        return replace(known, date_format=order, misfits=_misfits(cells, bad))
    if inferred.type == "multilabel":
        seen = (mark for mark in "|;," if any(mark in cell for cell in tally.counts))
        separator = (head or {}).get("separator") or cells.separator or next(seen, "|")
        values = _merged(_split_counts(tally.counts, separator, data), place, data)
        return replace(known, values=values, distinct=len(values), separator=separator)
    if inferred.type == "category" and known.unusable_code != "id-like" and tally.counts:
        values = _merged(tally.counts, place, data)
        if head is not None and head.get("first_label") is None:
            known = replace(known, missing=known.missing + sum(map(values.pop, _marks_among_ids(values))))
        return replace(known, values=values, distinct=len(values))
    return known


def _misfits(cells: Evidence, bad: np.ndarray) -> tuple[str, ...]:
    return tuple(cells.array.filter(arrow.from_numpy(bad))[:5].to_pylist())


def _clock_doubt(cells: Evidence) -> str | None:
    short = matches(cells.array, r"^\s*\d+:\d\d\s*$")
    if not short.any() or not matches(cells.array, r":\d\d:\d").any():
        return None
    cell = cells.array[int(short.argmax())].as_py()
    return f'"{cell}" is ambiguous, and was read as hours and minutes. If it is minutes, put "0:" before it.'


def _usual_range(numbers: np.ndarray) -> tuple[float, float] | None:
    """Twenty times as wide, on each side, as the middle nine tenths of the distinct values."""
    distinct = np.unique(numbers[np.abs(numbers) <= LARGEST])
    if len(distinct) < 6:
        return None
    edge = max(1, len(distinct) // 20)
    low, high = float(distinct[edge]), float(distinct[-1 - edge])
    return low - 20 * (high - low), high + 20 * (high - low)


def _marks_among_ids(labels: Mapping[str, int]) -> list[str]:
    """The marks for "no label" beside class ids. -1 is a class where it could be the opposite of 1."""
    marks = [label for label in labels if means_no_label(label)]
    ids = {label_key(label) for label in labels if label not in marks}
    if len(ids) < 2 or not all(map(str.isdecimal, ids)):
        return []
    return [mark for mark in marks if label_key(mark) != "-1" or {"0", "1", "2"} <= ids]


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
