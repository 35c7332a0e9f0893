"""Profile each column of a table, in one pass and in bounded memory."""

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
from paceline.data.cells.text import as_text, matches
from paceline.data.column_formats import FormatDetector
from paceline.data.profile.tally import ColumnTally
from paceline.data.profile.types import (
    ColumnEvidence,
    InferredType,
    detect_export_metadata,
    infer_input_type,
    infer_target_type,
)
from paceline.data.read import Table
from paceline.errors import PacelineError, pluralize, quote_all, suggest

_MAX_DISTINCT_CELLS = 1_000_000  # This limits the distinct cells in memory, over all columns.
LABEL_TYPES = ("category", "multilabel")


@dataclass(frozen=True)
class ColumnProfile:
    """A column's inferred type, format and summary statistics."""

    name: str
    type: str
    missing: int
    distinct: int
    # This counts each label under its most common spelling, largest first.
    values: dict[str, int] = field(default_factory=dict)
    mean_length: float = 0.0
    number_format: NumberFormat = field(default_factory=NumberFormat)
    date_format: DateFormat = field(default_factory=DateFormat)
    separator: str | None = None
    shape: tuple[int, ...] | None = None
    unusable: str | None = None  # This clause says why it is not a default input: "it is constant".
    unusable_code: str | None = None  # This is the same reason as a code: "constant".
    is_whole: bool = False  # This is true if a number column holds only whole numbers.
    invalid_cells: tuple[str, ...] = ()  # These are examples of invalid cells in a number or date column.
    inlier_range: tuple[float, float] | None = None  # A target's values outside this range are outliers.
    dtype: str = ""  # This is the dtype that a data frame declares, as in `Part.dtypes`.
    source: str | None = None  # This is the column of text that a target's spans are parts of.
    is_field: bool = False  # This is true if such a target holds values from that text, and not offsets.

    @property
    def is_date(self) -> bool:
        return self.type == "date"


@dataclass(frozen=True)
class TableProfile:
    rows: int
    columns: dict[str, ColumnProfile]
    name: str

    @property
    def span_sources(self) -> set[str]:
        """Return the names of the columns in which a target marks spans."""
        return {column.source for column in self.columns.values() if column.source}


def profile_table(
    table: Table,
    data: Data,
    *,
    targets: Sequence[str] = (),
    declared: Mapping[str, str] = MappingProxyType({}),
    heads: Mapping[str, Values] = MappingProxyType({}),
) -> TableProfile:
    """Infer the type, format and statistics of every column.

    `declared` holds the column types that the user set, and `heads` the user's settings for each target.
    All names are spelt as in the table.
    """
    for name in targets:
        if name not in table.columns:
            raise PacelineError(f'{table.name}: there is no column "{name}". {suggest(name, table.columns)}')
    capacity = max(2_000, min(50_000, _MAX_DISTINCT_CELLS // len(table.columns)))
    tallies = {name: ColumnTally(data.missing, capacity) for name in table.columns}
    rows = _fill_tallies(table, tallies, targets, declared)
    columns = {name: ColumnEvidence(name, tally, data.read) for name, tally in tallies.items()}
    types = {
        name: _infer_type(cells, table.columns, name in targets, declared.get(name))
        for name, cells in columns.items()
    }
    for name, dtype in table.dtypes.items():
        # A data frame's categoricals stay categories, whatever they look like, unless they are text or dates.
        is_categorical = dtype.startswith(("category", "interval")) and name not in declared
        if is_categorical and types[name].type in ("number", "multilabel", "vector"):
            types[name] = InferredType("category", types[name].flaw)
    time = types.get(data.time or "")
    if time and time.type == "number" and time.flaw and time.flaw.code == "id-like":
        types[data.time or ""] = replace(time, flaw=None)  # A time may well be unique to each row.
    # Labels have to be counted in full, and only now is it known which columns hold them.
    label_columns = (name for name, found in types.items() if found.type in LABEL_TYPES and not found.flaw)
    sampled_columns = [name for name in label_columns if tallies[name].full]
    if full_tallies := {name: ColumnTally(data.missing, sys.maxsize) for name in sampled_columns}:
        _fill_tallies(table, full_tallies, targets, declared)
        columns |= {name: ColumnEvidence(name, tally, data.read) for name, tally in full_tallies.items()}
    formats, profiles = FormatDetector(data, table), {}
    for name, cells in columns.items():
        place, head = f'{table.name}, column "{name}"', (heads.get(name) or {}) if name in targets else None
        profile = _profile_column(cells, types[name], formats, place, data, head)
        profiles[name] = replace(profile, dtype=table.dtypes.get(name, ""))
        if name in formats.ambiguities:
            notices.warn(f"{place}: {formats.ambiguities[name]}")
    return TableProfile(rows, profiles, table.name)


def _fill_tallies(
    table: Table, tallies: dict[str, ColumnTally], targets: Sequence[str], declared: Mapping[str, str]
) -> int:
    """Add every chunk of the table to the tallies, and return the number of rows."""
    rows = 0
    for chunk in table.chunks():
        rows += len(chunk)
        for name, tally in tallies.items():
            array = chunk.column(name)
            if name in targets and arrow.is_tensor(array.type) and len(array.type.shape) == 1:
                array = array.storage
            if name in targets and arrow.is_list(array.type) and pa.types.is_nested(array.type.value_type):
                array = as_text(array)  # as spans are
            has_label_lists = name in targets and _are_label_lists(array)
            tally.add(array, lists_as_labels=has_label_lists or declared.get(name) == "multilabel")
    return rows


def _are_label_lists(array: pa.Array) -> bool:
    """Return whether a target's lists hold label ids or multi-hot indicators."""
    if not arrow.is_list(array.type):
        return False
    if pa.types.is_floating(array.type.value_type):
        return bool(np.isin(arrow.to_numpy(array.flatten()), (0, 1)).all())
    return pa.types.is_integer(array.type.value_type) or pa.types.is_boolean(array.type.value_type)


def _infer_type(
    cells: ColumnEvidence, columns: Sequence[str], is_target: bool, declared: str | None
) -> InferredType:
    """Return a column's type, as the user declared it or else as inferred, with any reason not to use it."""
    inferred = infer_target_type(cells) if is_target else infer_input_type(cells)
    if declared:
        is_flawed = (is_target and inferred.type != "text") or not cells.tally.present
        return InferredType(declared, inferred.flaw if is_flawed else None, inferred.shape)
    if not is_target and (flaw := detect_export_metadata(cells, inferred, columns)):
        return replace(inferred, flaw=flaw)
    return inferred


def _profile_column(
    cells: ColumnEvidence,
    inferred: InferredType,
    formats: FormatDetector,
    place: str,
    data: Data,
    head: Values | None,
) -> ColumnProfile:
    """Build one column's profile. `head` has the user's settings for a target, and is None otherwise."""
    tally = cells.tally
    profile = ColumnProfile(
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
        is_text = not (cells.is_clock or arrow.is_number(tally.kind))
        format = NumberFormat(formats.decimal(cells.name, None) if is_text else ".", cells.is_clock)
        is_parsed = format.decimal == cells.decimal
        numbers, invalid = cells.numbers if is_parsed else parse_numbers(cells.array, format)
        profile = replace(profile, number_format=format, invalid_cells=_sample_invalid_cells(cells, invalid))
        profile = replace(profile, is_whole=not np.nan_to_num(numbers % 1).any())
        if cells.is_clock and (warning := _describe_ambiguous_time(cells)):
            notices.warn(f"{place}: {warning}")
        if head is None:
            return profile
        values = merge_counts(tally.counts, data.merge_labels)[0] if tally.distinct <= 100 else {}
        return replace(profile, values=values, inlier_range=_compute_inlier_range(numbers))
    if inferred.type == "date":
        date_format = DateFormat(formats.date_order(cells.name, None))
        is_parsed = date_format.order == cells.order
        seconds, invalid = cells.dates if is_parsed else parse_dates(cells.array, date_format)
        date_format = replace(date_format, last_year=choose_last_year(cells.name, cells.array, seconds))
        return replace(profile, date_format=date_format, invalid_cells=_sample_invalid_cells(cells, invalid))
    if inferred.type == "multilabel":
        found_separators = (mark for mark in "|;," if any(mark in cell for cell in tally.counts))
        separator = (head or {}).get("separator") or cells.separator or next(found_separators, "|")
        values = _merge_spellings(_count_labels(tally.counts, separator, data), place, data)
        return replace(profile, values=values, distinct=len(values), separator=separator)
    if inferred.type == "category" and profile.unusable_code != "id-like" and tally.counts:
        values = _merge_spellings(tally.counts, place, data)
        if head is not None and head.get("first_label") is None:
            unlabelled = sum(map(values.pop, _find_no_label_placeholders(values)))
            profile = replace(profile, missing=profile.missing + unlabelled)
        return replace(profile, values=values, distinct=len(values))
    return profile


def _sample_invalid_cells(cells: ColumnEvidence, invalid: np.ndarray) -> tuple[str, ...]:
    """Return up to five of the invalid cells."""
    return tuple(cells.array.filter(arrow.from_numpy(invalid))[:5].to_pylist())


def _describe_ambiguous_time(cells: ColumnEvidence) -> str | None:
    """Return a warning if a column mixes times such as 8:57 and 1:08:57, which makes the first ambiguous."""
    short = matches(cells.array, r"^\s*\d+:\d\d\s*$")
    if not short.any() or not matches(cells.array, r":\d\d:\d").any():
        return None
    cell = cells.array[int(short.argmax())].as_py()
    return f'"{cell}" is ambiguous, and was read as hours and minutes. If it is minutes, put "0:" before it.'


def _compute_inlier_range(numbers: np.ndarray) -> tuple[float, float] | None:
    """Return the range outside which a value is an outlier, or None if there are too few values.

    It extends the middle 90% of the distinct values by twenty times their width on each side.
    """
    distinct = np.unique(numbers[np.abs(numbers) <= LARGEST])
    if len(distinct) < 6:
        return None
    edge = max(1, len(distinct) // 20)
    low, high = float(distinct[edge]), float(distinct[-1 - edge])
    return low - 20 * (high - low), high + 20 * (high - low)


def _find_no_label_placeholders(labels: Mapping[str, int]) -> list[str]:
    """Return the "no label" placeholders among class ids. -1 is a class if it could be the opposite of 1."""
    placeholders = [label for label in labels if means_no_label(label)]
    ids = {label_key(label) for label in labels if label not in placeholders}
    if len(ids) < 2 or not all(map(str.isdecimal, ids)):
        return []
    return [label for label in placeholders if label_key(label) != "-1" or {"0", "1", "2"} <= ids]


def _count_labels(counts: Mapping[str, int], separator: str, data: Data) -> Counter[str]:
    """Turn counts of multilabel cells into counts of single labels."""
    labels: Counter[str] = Counter()
    for cell, count in counts.items():
        for label in split_cell(cell, separator) or ():
            if label not in data.missing:
                labels[label] += count
    return labels


def _merge_spellings(counts: Mapping[str, int], place: str, data: Data) -> dict[str, int]:
    """Merge the counts of different spellings of a label, and warn about it."""
    values, merged = merge_counts(counts, data.merge_labels)
    if merged:
        examples = "; ".join(quote_all(spellings, 3) for spellings in list(merged.values())[:3])
        notices.warn(
            f"{place}: merged the spellings of {pluralize(len(merged), 'label')} ({examples}). "
            "To keep them apart, set data.merge_labels=false."
        )
    return values
