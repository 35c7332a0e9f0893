"""Reading the dates, series, target and inputs of a table into arrays."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from paceline import notices
from paceline.config.data import Data
from paceline.config.user_config import Values
from paceline.data.cells import arrow, dates
from paceline.data.cells.hashing import digest, hash_rows
from paceline.data.cells.labels import label_key
from paceline.data.cells.numbers import NumberFormat
from paceline.data.cells.text import as_text, clean_cells, matches
from paceline.data.read import Table, match_columns
from paceline.errors import PacelineError, pluralize, quote_all, suggest
from paceline.forecast.steps import DAY
from paceline.rows.columns.row_chunk import Cells, ReadContext, RowChunk, iter_chunks

CHUNK_ROWS, MAX_FAULTS = 1 << 17, 100_000
_PLAIN_TIMES = {
    "yyyymm": r"^(19|20)\d\d(0[1-9]|1[0-2])$",
    "yyyyww": r"^(19|20)\d\d(0[1-9]|[1-4]\d|5[0-3])$",
    "date": r"^((19|20)\d\d[01]\d[0-3]\d|[2-6]\d{4})$",  # The second is a spreadsheet's serial day.
    "number": r"^-?\d+(\.0+)?$",
}
"""The kind of the times, if all of them are whole numbers of one of these forms."""
PERIOD_FORMATS = {"yyyymm": "%Y%m", "yyyyww": "%G%V"}


@dataclass(frozen=True)
class DatedRows:
    """A table's rows as arrays. A category is held as a hash of its label, and an empty one as 0."""

    name: str
    series: np.ndarray
    times: np.ndarray
    """Seconds since 1970, or the times themselves if they are plain numbers."""
    values: np.ndarray
    inputs: dict[str, np.ndarray]

    def only(self, rows: np.ndarray) -> "DatedRows":
        inputs = {name: column[rows] for name, column in self.inputs.items()}
        return DatedRows(self.name, self.series[rows], self.times[rows], self.values[rows], inputs)


class SeriesReader:
    """Reads the tables of one forecast, and numbers their series in the order in which they appear.

    `formats` says how the training file wrote each column. What it lacks is found and added to it.
    """

    def __init__(
        self, data: Data, target: str, keys: list[str], inputs: list[str], static: list[str], formats: Values
    ) -> None:
        self.data, self.target, self.time, self.formats = data, target, str(data.time), formats
        self.key_names, self._inputs, self._static_names = keys, inputs, static
        self._hashes, self._ids = np.empty(0, np.uint64), np.empty(0, np.int32)
        self._date_order = "mdy"
        self._keys: list[pa.Table] = []
        self._spellings: dict[str, dict[str, str]] = {name: {} for name in keys}
        self._static: dict[str, list[np.ndarray]] = {name: [] for name in static}

    def keys(self) -> tuple[pa.Table, np.ndarray, dict[str, np.ndarray]]:
        """Return each series' identifying cells, their hash, and its static columns."""
        static = {name: np.concatenate(parts) for name, parts in self._static.items()}
        return pa.concat_tables(self._keys), self._hashes[self._ids.argsort()], static

    def read(self, table: Table, is_history: bool = True, has_target: bool = True) -> DatedRows:
        """Read a table. Only a history adds series, so the rows of any others are left out."""
        needed = [self.time, *self.key_names, *self._inputs, *[self.target] * has_target]
        names = match_columns(table, [*needed, *self._static_names * is_history])
        for name in needed:
            if name not in names:
                hint = suggest(name, table.columns).replace("Choose from", "It has")
                raise PacelineError(f'{table.name}: the forecast needs the column "{name}". {hint}')
        if absent := [name for name in self._static_names * is_history if name not in names]:
            notices.warn(
                f'{table.name} lacks "{absent[0]}", which describes a series. It is taken as unknown.'
            )
        reading, parts, faults = ReadContext(self.data, table), list[list[np.ndarray]](), list[str]()
        for chunk in iter_chunks(table, names, reading, CHUNK_ROWS):
            if not parts:
                self._settle_time_format(chunk.cells(self.time))
            times = self._parse_times(chunk.cells(self.time))
            values = self._parse(chunk.cells(self.target)) if has_target else times * np.nan
            inputs = [self._parse(chunk.cells(name)) for name in self._inputs]
            for row in np.flatnonzero(np.isnan(times) & ~np.isnan(values)).tolist():
                chunk.cells(self.time).reject(row, "is empty. Give the row a date, or remove it.")
            keep = ~np.isnan(times)
            keep[list(chunk.faults)] = False
            hashes, order = self._hash_keys(chunk, len(times))
            self._add_series(chunk, hashes, order[(keep & ~np.isnan(values) & is_history)[order]])
            parts.append([array[keep] for array in (hashes, np.round(times), values, *inputs)])
            faults += map(str, chunk.faults.values())
            if len(faults) > MAX_FAULTS:
                break
        if len(faults) > min(MAX_FAULTS, self.data.max_bad_rows * sum(len(part[0]) for part in parts)):
            raise PacelineError(faults[0])
        if faults:
            notices.warn(f"Skipped: {pluralize(len(faults), 'unreadable row')}. {faults[0]}")
        if not (parts and len(self._ids)):
            raise PacelineError(f'{table.name}: no row has a date and a value of "{self.target}". Add some.')
        for name, keys in self._spellings.items() if is_history else ():
            if len(set(keys.values())) < len(keys):
                key = Counter(keys.values()).most_common(1)[0][0]
                spellings = sorted(text for text in keys if keys[text] == key)
                notices.warn(
                    f'{table.name}: in column "{name}", spellings such as {quote_all(spellings)} are read as '
                    "one series. If they are different ones, train with data.merge_labels=false."
                )
        for column, warning in reading.formats.ambiguities.items():
            notices.warn(f'{table.name}, column "{column}": {warning}')
        series = np.concatenate([self._look_up(part.pop(0)) for part in parts])
        times, values, *inputs = (np.concatenate([part.pop(0) for part in parts]) for _ in [*parts[0]])
        by_name = dict(zip(self._inputs, inputs, strict=True))
        rows = DatedRows(table.name, series, times.astype(np.int64), values, by_name)
        if not (count := int((series < 0).sum())):
            return rows
        if is_history:
            notices.warn(
                f'{table.name}: left out {pluralize(count, "row")} of series with no "{self.target}".'
            )
        return rows.only(series >= 0)

    def _hash_keys(self, chunk: RowChunk, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a hash of each row's series however it is spelt, and the rows, commonest spellings first."""
        columns, frequencies = [], np.zeros(count, int)
        for name, known in self._spellings.items():
            texts, indices = chunk.cells(name).distinct()
            for text in {text or "" for text in texts} - known.keys():
                known[text] = label_key(text, self.data.merge_labels)
            columns.append(arrow.strings([known[t or ""] for t in texts]).take(arrow.from_numpy(indices)))
            frequencies += np.bincount(indices)[indices]
        hashes = hash_rows(columns) if columns else np.zeros(count, np.uint64)
        return hashes, np.argsort(-frequencies, kind="stable")

    def _look_up(self, hashes: np.ndarray) -> np.ndarray:
        """Return the number of the series that has each hash, or -1."""
        at = self._hashes.searchsorted(hashes).clip(max=len(self._ids) - 1)
        return np.where(self._hashes[at] == hashes, self._ids[at], np.int32(-1))

    def _add_series(self, chunk: RowChunk, hashes: np.ndarray, rows: np.ndarray) -> None:
        """Record the series that first appear in some rows of a chunk."""
        rows = rows[self._look_up(hashes[rows]) < 0] if len(self._ids) else rows
        new, firsts = np.unique(hashes[rows], return_index=True)
        if not len(new):
            return
        first = chunk.only(rows[firsts])
        self._keys.append(pa.table({name: first.cells(name).array for name in self.key_names}))
        for name, parts in self._static.items():
            parts.append(self._parse(first.cells(name)) if name in first.names else np.full(len(new), np.nan))
        at = self._hashes.searchsorted(new)
        self._ids = np.insert(self._ids, at, len(self._ids) + np.arange(len(new)))
        self._hashes = np.insert(self._hashes, at, new)

    def _parse(self, cells: Cells) -> np.ndarray:
        """Return a column's numbers or hashed labels. Without a type, its first cells decide which."""
        found = self.formats.setdefault(cells.name, {})
        if "decimal" not in found:
            is_text = arrow.is_text(cells.array.type)
            found["decimal"] = cells.reading.formats.decimal(str(cells.column), None) if is_text else "."
        number_format = NumberFormat(found["decimal"])
        if "type" not in found:
            trial = cells.quiet()
            numbers = trial.numbers(number_format, are_flags=True)
            is_number = len(trial.faults) < 0.1 * np.isfinite(numbers).sum()
            found["type"] = "number" if is_number else "category"
        if found["type"] == "number":
            return cells.numbers(number_format, are_flags=cells.name != self.target)
        texts, indices = cells.distinct()
        hashes = [
            int.from_bytes(digest(label_key(text, self.data.merge_labels))[:6]) if text else 0
            for text in texts
        ]
        return np.array(hashes, float)[indices]

    def _settle_time_format(self, cells: Cells) -> None:
        """Find the kind of the times if it is not known, and the order of day and month in this table."""
        text, found = clean_cells(cells.array, marks=True).drop_null().unique(), self.formats.get(self.time)
        if not found:
            kinds = (kind for kind, pattern in _PLAIN_TIMES.items() if matches(text, pattern).all())
            found = self.formats[self.time] = {"kind": next(kinds, "date")}
        if found["kind"] not in ("date", "instant"):
            return

        def parse(order: str) -> np.ndarray:
            return dates.parse_dates(text, dates.DateFormat(order))[0]

        detector, column = cells.reading.formats, str(cells.column)
        order = detector.date_order(column, found.get("order")) if arrow.is_text(cells.array.type) else "ymd"
        if column in detector.ambiguities and order != "ymd" and len(text) > 2:
            # The first of each month could be twelve days of January, but only one reading is evenly spaced.
            gaps = {o: np.diff(np.unique(parse(o))) for o in ("dmy", "mdy")}
            unevenness = {o: gap.max(initial=0) / gap.min(initial=np.inf) for o, gap in gaps.items()}
            if max(unevenness.values()) > 3 * min(unevenness.values()):
                order = min(unevenness, key=unevenness.__getitem__)
                del detector.ambiguities[column]
        self._date_order = order
        if "order" not in found:
            found |= {"order": order, "last_year": dates.choose_last_year(self.time, text, parse(order))}
            # Days follow the local clock. Hours are counted in UTC, where none is skipped or repeated.
            clock = self._parse_times(cells.quiet()) % DAY
            if dates.have_zones(cells.array).any() and len(np.unique(clock[~np.isnan(clock)])) > 2:
                found["kind"] = "instant"

    def _parse_times(self, cells: Cells) -> np.ndarray:
        found = self.formats[self.time]
        if found["kind"] == "number":
            numbers = cells.numbers(NumberFormat())
            cells.reject_values((numbers % 1 > 0) | (np.abs(numbers) > 1e15), "a whole number")
            return numbers
        array = cells.array if pa.types.is_timestamp(cells.array.type) else as_text(cells.array)
        encoded = array.dictionary_encode(null_encoding="encode")
        array, rows = encoded.dictionary, arrow.to_numpy(encoded.indices)
        if found["kind"] in PERIOD_FORMATS:  # With its letter, 202403 is a period such as 2024w03.
            pattern, period = r"^\s*(\d{4})(\d\d)(\.0+)?\s*$", rf"\1{found['kind'][-1]}\2"
            array = pc.replace_substring_regex(as_text(array), pattern, period)
        array = array if found["kind"] == "instant" else dates.drop_time_zones(array)
        date_format = dates.DateFormat(self._date_order, found.get("last_year", dates.POSIX_LAST_YEAR))
        seconds, invalid = dates.parse_dates(array, date_format, self.data.missing)
        cells.reject_values(invalid[rows], "a date")
        return seconds[rows]
