"""Decide the decimal mark and date order of each column. No other module makes that decision.

A file's column is decided once, from all its cells. The cells of a server request are each parsed alone.
"""

import math
import weakref
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from paceline.config.data import Data
from paceline.data.cells import arrow
from paceline.data.cells.dates import ORDERS, DateFormat, gather_order_evidence, parse_dates
from paceline.data.cells.format_evidence import FormatEvidence
from paceline.data.cells.numbers import (
    DECIMAL_MARKS,
    NumberFormat,
    gather_decimal_evidence,
    parse_number,
    parse_numbers,
)
from paceline.data.cells.text import Parsed, as_text, clean_cells, mask_isin, matches
from paceline.data.read import Table
from paceline.errors import PacelineError

_ByColumn = dict[str, FormatEvidence]
_evidence_cache: "weakref.WeakKeyDictionary[Table, tuple[_ByColumn, _ByColumn]]" = weakref.WeakKeyDictionary()


class FormatDetector:
    """A parser that detects the number and date format of each column of a table.

    Without a table, it parses the cells of a server request. In every method, `trained` is the format of
    the training file, and is None while that file itself is read.
    """

    def __init__(self, data: Data, table: Table | None = None) -> None:
        self._data, self._table = data, table
        self.ambiguities: dict[str, str] = {}
        """This maps a column to a warning that its detected format could be wrong."""

    def numbers(self, column: str, array: pa.Array, trained: NumberFormat) -> Parsed:
        missing = self._data.missing
        if trained.clock or arrow.is_number(array.type):
            return parse_numbers(array, trained, missing)
        is_decided = self._table or self._data.read.decimal
        marks = [self.decimal(column, trained.decimal)] if is_decided else [trained.decimal, *DECIMAL_MARKS]
        return _parse_with_fallbacks(
            lambda mark: parse_numbers(array, replace(trained, decimal=mark), missing), marks
        )

    def seconds(self, column: str, array: pa.Array, trained: DateFormat) -> Parsed:
        """Parse a column of dates into seconds since 1970."""

        def parse(order: str) -> Parsed:
            return parse_dates(array, replace(trained, order=order), self._data.missing)

        if self._table or self._data.read.date_order:
            return parse(self.date_order(column, trained.order))
        values, invalid = _parse_with_fallbacks(parse, [trained.order, *ORDERS])
        if (dotted := matches(as_text(array), r"\d\. ?\d\d?\.")).any():
            orders = [_choose_dotted_order(trained.order), *ORDERS]
            values = np.where(dotted, _parse_with_fallbacks(parse, orders)[0], values)
        return values, invalid

    def decimal(self, column: str, trained: str | None) -> str:
        """Return a column's decimal mark, and record a warning if the choice is uncertain.

        The user's setting comes first, then the column's cells, the other columns, and the kind of file or
        the training format.
        """
        if user_mark := self._data.read.decimal:
            return user_mark
        assert self._table
        columns, file_mark = self._gather_evidence()[0], self._table.decimal
        clues = columns[column]
        detected = detect_decimal_mark(clues)
        if not (ambiguous_cell := clues.ambiguous_cell):
            return detected or trained or "."
        # The delimiter implies the decimal mark: 1.250 between commas, and 1,250 between semicolons.
        default_mark = file_mark if file_mark and file_mark in ambiguous_cell else trained or "."
        is_plain = "." in ambiguous_cell and "," not in (file_mark, trained)
        consensus = None if detected else _find_consensus(columns, detect_decimal_mark)
        mark = detected or consensus or default_mark
        if is_plain and trained and mark != default_mark:
            raise self._make_decimal_conflict_error(column, ambiguous_cell, columns)
        if detected:
            is_certain = (
                clues.is_conclusive(mark) if mark != default_mark else clues.fits[mark] == clues.readable
            )
        elif mark == ".":
            is_certain = is_plain or consensus == "."
        else:
            is_certain = consensus == "," and "," in ambiguous_cell
        if not is_certain:
            self.ambiguities[column] = _describe_ambiguous_number(ambiguous_cell, mark)
        return mark

    def date_order(self, column: str, trained: str | None) -> str:
        """Return a column's order of day, month and year, and record a warning if it is uncertain."""
        if user_order := self._data.read.date_order:
            return user_order
        columns = self._gather_evidence()[1]
        clues = columns[column]
        candidates = find_date_orders(clues, trained)
        if not (cell := clues.ambiguous_cell):
            return trained if trained in candidates and trained else candidates[0]
        dotted_order = _choose_dotted_order(trained) if "." in cell else None
        if len(candidates) == 1:
            order = candidates[0]
            is_certain = clues.fits[order] == clues.readable and dotted_order in (None, order)
        else:
            consensus = dotted_order
            if not consensus and trained != "ymd":
                consensus = _find_consensus(columns, _detect_order)
            preferred = (consensus, trained, *candidates)
            order = next(order for order in preferred if order and order in candidates)
            is_certain = order == consensus
        if not is_certain:
            self.ambiguities[column] = (
                f'The day and month of dates such as "{cell}" are ambiguous. They were read {ORDERS[order]}. '
                "Set data.read.date_order to dmy or mdy to say which is meant."
            )
        return order

    def _gather_evidence(self) -> tuple[_ByColumn, _ByColumn]:
        """Return each column's evidence on its decimal mark and its date order, from one cached pass."""
        table = self._table
        assert table
        if table not in _evidence_cache:
            decimals, orders = ({name: FormatEvidence() for name in table.columns} for _ in range(2))
            for chunk in table.chunks():
                chunk = chunk.without_bad()
                for name in table.columns:
                    if arrow.is_text((array := chunk.column(name)).type):
                        text = clean_cells(array, self._data.missing)
                        gather_decimal_evidence(text, decimals[name])
                        gather_order_evidence(text, orders[name])
            _evidence_cache[table] = decimals, orders
        return _evidence_cache[table]

    def _make_decimal_conflict_error(self, column: str, cell: str, columns: _ByColumn) -> PacelineError:
        """Return the error for a decimal comma in a file when training had decimal points.

        Alone, a row with 1.500 is silently read as 1.5, so other rows must not turn it into 1500.
        """
        assert self._table
        name = next(name for name in (column, *columns) if detect_decimal_mark(columns[name]) == ",")
        example = columns[name].example_cells[","]
        place = next(
            chunk.place(int(row))
            for chunk in self._table.chunks()
            for row in np.flatnonzero(mask_isin(clean_cells(chunk.column(name)), (example,)))
        )
        return PacelineError(
            f'{place}: column "{name}" holds "{example}", which has a decimal comma, where training had '
            f'points. So "{cell}" in column "{column}" is ambiguous. Fix the cell, or set data.read.decimal '
            "to say which mark is meant."
        )


def detect_decimal_mark(clues: FormatEvidence) -> str | None:
    """Return the decimal mark that parses the most rows, or None if the two are tied."""
    best = clues.best(DECIMAL_MARKS)
    return best[0] if len(best) == 1 else None


def find_date_orders(clues: FormatEvidence, trained: str | None = None) -> list[str]:
    """Return the date orders that parse the most rows.

    A two-digit year is taken to come last, unless it cannot or it came first in training.
    """
    best = clues.best(list(ORDERS))
    return [order for order in best if order != "ymd" or order == trained] or best


def _detect_order(clues: FormatEvidence) -> str | None:
    """Return the date order that a column's cells determine, or None if they leave it open."""
    candidates = find_date_orders(clues)
    return candidates[0] if len(candidates) == 1 else "dmy" if "." in (clues.ambiguous_cell or "") else None


def _choose_dotted_order(trained: str | None) -> str:
    """Return the order of a date such as 01.02.03. No country writes the month first with dots."""
    return "ymd" if trained == "ymd" else "dmy"


def _find_consensus(columns: _ByColumn, detect: Callable[[FormatEvidence], str | None]) -> str | None:
    """Return the format shared by all columns of this kind whose cells determine one, or None."""
    formats = {detect(clues) for clues in columns.values() if clues.readable > 0.8 * clues.present} - {None}
    return formats.pop() if len(formats) == 1 else None


def _parse_with_fallbacks(parse: Callable[[str], Parsed], formats: Iterable[str]) -> Parsed:
    """Parse each cell with the first of the formats under which it is valid."""
    first, *others = dict.fromkeys(formats)
    values, invalid = parse(first)
    for format in others if invalid.any() else ():
        other_values, still_invalid = parse(format)
        values, invalid = np.where(invalid, other_values, values), invalid & still_invalid
    return values, invalid


def _describe_ambiguous_number(cell: str, mark: str) -> str:
    other = "," if mark == "." else "."
    chosen_value, other_value = (parse_number(cell, candidate) or math.nan for candidate in (mark, other))
    return (
        f'"{cell}" is ambiguous: it was read as {chosen_value:.10g}, but with "{other}" as the decimal '
        f"mark it is {other_value:.10g}. Set data.read.decimal to say which mark is meant."
    )
