"""The one place that decides how a column spells its numbers and dates.

A file's column is decided once, from all its cells. A request's cells are each read alone.
"""

import math
import weakref
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from paceline.config.data import Data
from paceline.data.cells import arrow
from paceline.data.cells.dates import ORDERS, DateFormat, gather_order_clues, parse_dates
from paceline.data.cells.format_evidence import Clues
from paceline.data.cells.numbers import MARKS, NumberFormat, gather_decimal_clues, parse_number, parse_numbers
from paceline.data.cells.text import among, as_text, matches, present_text
from paceline.data.read import Table
from paceline.errors import PacelineError

Parsed = tuple[np.ndarray, np.ndarray]
"""The values, NaN where there is none, and which cells hold something else."""

_gathered: "weakref.WeakKeyDictionary[Table, tuple[dict[str, Clues], dict[str, Clues]]]" = (
    weakref.WeakKeyDictionary()
)


class Spelling:
    """Without a table, it is a request's. `usual` is always the training file's, and None for that file."""

    def __init__(self, data: Data, table: Table | None = None) -> None:
        self._data, self._table = data, table
        self.doubts: dict[str, str] = {}
        """By column, what to tell the user about a reading that could be wrong."""

    def numbers(self, column: str, array: pa.Array, usual: NumberFormat) -> Parsed:
        marks: Iterable[str] = [usual.decimal]
        if not (usual.clock or arrow.is_number(array.type)):
            is_decided = self._table or self._data.read.decimal
            marks = [self.decimal(column, usual.decimal)] if is_decided else [usual.decimal, *MARKS]
        missing = self._data.missing
        return _first_fitting(lambda mark: parse_numbers(array, replace(usual, decimal=mark), missing), marks)

    def seconds(self, column: str, array: pa.Array, usual: DateFormat) -> Parsed:
        def parse(order: str) -> Parsed:
            return parse_dates(array, replace(usual, order=order), self._data.missing)

        if self._table or self._data.read.date_order:
            return parse(self.date_order(column, usual.order))
        values, bad = _first_fitting(parse, [usual.order, *ORDERS])
        if (dotted := matches(as_text(array), r"\d\. ?\d\d?\.")).any():
            orders = [_dotted_order(usual.order), *ORDERS]
            values = np.where(dotted, _first_fitting(parse, orders)[0], values)
        return values, bad

    def decimal(self, column: str, usual: str | None) -> str:
        if stated := self._data.read.decimal:
            return stated
        assert self._table
        columns, hinted = self._clues()[0], self._table.decimal
        own = columns[column]
        settled = settled_decimal(own)
        if not (cell := own.doubtful):
            return settled or usual or "."
        # The kind of file is believed about its own mark: 1.250 between commas, and 1,250 between semicolons.
        presumed = hinted if hinted and hinted in cell else usual or "."
        is_plain = "." in cell and "," not in (hinted, usual)
        agreed = None if settled else _agreed(columns, settled_decimal)
        mark = settled or agreed or presumed
        if is_plain and usual and mark != presumed:
            raise self._contradiction(column, cell, columns)
        if settled:
            is_sure = own.prove(mark) if mark != presumed else own.fits[mark] == own.readable
        else:
            is_sure = (is_plain or agreed == ".") if mark == "." else (agreed == "," and "," in cell)
        if not is_sure:
            self.doubts[column] = _number_doubt(cell, mark)
        return mark

    def date_order(self, column: str, usual: str | None) -> str:
        if stated := self._data.read.date_order:
            return stated
        columns = self._clues()[1]
        own = columns[column]
        fitting = fitting_orders(own, usual)
        if not (cell := own.doubtful):
            return usual if usual in fitting and usual else fitting[0]
        dotted = _dotted_order(usual) if "." in cell else None
        if len(fitting) == 1:
            order = fitting[0]
            is_sure = own.fits[order] == own.readable and dotted in (None, order)
        else:
            agreed = dotted or (None if usual == "ymd" else _agreed(columns, _settled_order))
            order = next(order for order in (agreed, usual, *fitting) if order and order in fitting)
            is_sure = order == agreed
        if not is_sure:
            self.doubts[column] = (
                f'The day and month of dates such as "{cell}" are ambiguous. They were read {ORDERS[order]}. '
                "Set data.read.date_order to dmy or mdy to say which is meant."
            )
        return order

    def _clues(self) -> tuple[dict[str, Clues], dict[str, Clues]]:
        """For each column, about its decimal mark and its date order, from one pass over the whole table."""
        table = self._table
        assert table
        if table not in _gathered:
            decimals, orders = ({name: Clues() for name in table.columns} for _ in range(2))
            for chunk in table.chunks():
                chunk = chunk.without_bad()
                for name in table.columns:
                    if arrow.is_text((array := chunk.column(name)).type):
                        text = present_text(array, self._data.missing)
                        gather_decimal_clues(text, decimals[name])
                        gather_order_clues(text, orders[name])
            _gathered[table] = decimals, orders
        return _gathered[table]

    def _contradiction(self, column: str, cell: str, columns: dict[str, Clues]) -> PacelineError:
        """Alone, a row with 1.500 is read as 1.5 without a word, so other rows may not make it 1500."""
        assert self._table
        name = next(name for name in (column, *columns) if settled_decimal(columns[name]) == ",")
        witness = columns[name].witnesses[","]
        place = next(
            chunk.place(int(row))
            for chunk in self._table.chunks()
            for row in np.flatnonzero(among(present_text(chunk.column(name)), (witness,)))
        )
        return PacelineError(
            f'{place}: column "{name}" holds "{witness}", which has a decimal comma, where training had '
            f'points. So "{cell}" in column "{column}" is ambiguous. Mend the cell, or set data.read.decimal '
            "to say which mark is meant."
        )


def settled_decimal(clues: Clues) -> str | None:
    best = clues.best(MARKS)
    return best[0] if len(best) == 1 else None


def fitting_orders(clues: Clues, usual: str | None = None) -> list[str]:
    """A short year is last, unless it cannot be or training had it first."""
    best = clues.best(list(ORDERS))
    return [order for order in best if order != "ymd" or order == usual] or best


def _settled_order(clues: Clues) -> str | None:
    fitting = fitting_orders(clues)
    return fitting[0] if len(fitting) == 1 else "dmy" if "." in (clues.doubtful or "") else None


def _dotted_order(usual: str | None) -> str:
    """No country writes the month first with dots."""
    return "ymd" if usual == "ymd" else "dmy"


def _agreed(columns: dict[str, Clues], settled: Callable[[Clues], str | None]) -> str | None:
    """The reading of all the columns of this kind whose own cells settle it."""
    readings = {settled(own) for own in columns.values() if own.readable > 0.8 * own.present} - {None}
    return readings.pop() if len(readings) == 1 else None


def _first_fitting(parse: Callable[[str], Parsed], readings: Iterable[str]) -> Parsed:
    first, *others = dict.fromkeys(readings)
    values, bad = parse(first)
    for reading in others if bad.any() else ():
        other, still_bad = parse(reading)
        values, bad = np.where(bad, other, values), bad & still_bad
    return values, bad


def _number_doubt(cell: str, mark: str) -> str:
    other = "," if mark == "." else "."
    taken, left = (parse_number(cell, own) or math.nan for own in (mark, other))
    return (
        f'"{cell}" is ambiguous: it was read as {taken:.10g}, but with "{other}" as the decimal mark it is '
        f"{left:.10g}. Set data.read.decimal to say which mark is meant."
    )
