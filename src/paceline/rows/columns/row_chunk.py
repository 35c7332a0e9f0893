"""A chunk of a table's rows as codecs read it: column by column, with each cell's location for errors."""

import copy
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from paceline.config.data import Data
from paceline.data.cells import arrow
from paceline.data.cells.dates import DateFormat, drop_time_zones, is_placeholder
from paceline.data.cells.matching import KnownLabels, parse_boolean
from paceline.data.cells.numbers import LARGEST, NumberFormat, WordPolicy, is_word, parse_bound, parse_vector
from paceline.data.cells.text import as_text
from paceline.data.column_formats import FormatDetector
from paceline.data.read import Chunk, Table
from paceline.errors import quote_all, shorten

MAX_CHUNK_ROWS = 16_384


class ReadContext:
    """The formats detected and warnings collected in one pass over a table, or a request if it has none."""

    def __init__(self, data: Data, table: Table | None = None) -> None:
        self.data, self.formats = data, FormatDetector(data, table)
        self.folder, self.opens_files = table.folder if table else "", table is not None
        self.notes: dict[str, Note] = {}

    def without_warnings(self) -> "ReadContext":
        """Return a copy whose warnings are discarded, for cells that should not be reported on."""
        other = copy.copy(self)
        other.notes = {}
        return other


@dataclass
class Note:
    """The number of rows that one warning applies to, with an example."""

    example: str
    is_routine: bool
    """Whether some such rows are to be expected in the training data."""
    rows: int = 0


@dataclass(frozen=True)
class RowFault:
    """The reason that a row is unusable."""

    cause: str
    """What is wrong with the cell. If `column` is None, this is the whole message."""
    column: str | None = None
    place: str = ""
    may_mean_missing: bool = False
    """Whether the cell could be a marker for a missing value. If so, `cause` suggests no fix itself."""

    def __str__(self) -> str:
        remedy = " Fix it, or list it under data.missing." if self.may_mean_missing else ""
        if self.column is None:
            return self.cause
        return f'{self.place}: column "{self.column}" {self.cause}{remedy}'


@dataclass(frozen=True)
class Cells:
    """One column of a chunk of rows, with methods that parse it and record problems."""

    name: str
    array: pa.Array
    reading: ReadContext
    place: Callable[[int], str] = str
    """A function that returns a row's location in its file, for messages."""
    faults: dict[int, RowFault] = field(default_factory=dict)
    """The reason that each unusable row was rejected. All the columns of a chunk share this dict."""
    neighbour: Callable[[str], "Cells"] | None = None
    """A function that returns another column of the same rows."""
    column: str | None = None
    """The column's name in the table, if it comes from a table."""

    def __len__(self) -> int:
        return len(self.array)

    def quiet(self) -> "Cells":
        """Return a copy whose warnings and errors are discarded."""
        return replace(self, reading=self.reading.without_warnings(), faults={})

    def texts(self) -> list[str]:
        """Return the cells as strings, with an empty string for a missing cell."""
        missing = {None, *self.reading.data.missing}
        return ["" if text in missing else text for text in as_text(self.array).to_pylist()]

    def distinct(self) -> tuple[list[str | None], np.ndarray]:
        """Return the unique strings, with None for a missing cell, and each row's index into them."""
        coded = as_text(self.array).dictionary_encode(null_encoding="encode")
        missing = {"", *self.reading.data.missing}
        texts = [None if t is None or t.strip() in missing else t for t in coded.dictionary.to_pylist()]
        return texts, arrow.to_numpy(coded.indices)

    def look_up(self, known: KnownLabels) -> tuple[list[str | None], list[int | None], np.ndarray]:
        """Return the unique strings, the id of each in `known` or None, and each row's index into them."""
        texts, inverse = self.distinct()
        class_ids = [None if text is None else known.find(text) for text in texts]
        pairs = zip(texts, class_ids, strict=True)
        is_loose = np.array([i is not None and known.is_loose_match(text or "") for text, i in pairs], bool)
        self.note_rows(is_loose[inverse], "was read as a value that training spells otherwise")
        return texts, class_ids, inverse

    def numbers(self, default_format: NumberFormat, are_flags: bool = False) -> np.ndarray:
        """Parse the cells as numbers, with NaN where missing, and reject those that cannot be parsed.

        `default_format` is the training file's, and applies where this file is ambiguous. With
        `are_flags`, boolean words are read as 1 and 0.
        """
        values, bad = self.reading.formats.numbers(self.column or self.name, self.array, default_format)
        if not np.count_nonzero(bad | (np.abs(values) > LARGEST)):
            return values
        if are_flags and bad.any():
            texts, inverse = self.distinct()
            flags = np.array([parse_boolean(text or "") for text in texts], float)[inverse]
            values, bad = np.where(bad, flags, values), bad & np.isnan(flags)
        expected = "a time such as 01:50:07" if default_format.clock else "a finite number"
        if bad.any() and self._allows_words(default_format.words):
            is_word_cell = self._filter_mask(bad, lambda text: is_word(text, default_format))
            texts, inverse = self.distinct()
            bounds = np.full(len(texts), np.nan)
            for i in np.unique(inverse[is_word_cell]).tolist():
                bounds[i] = parse_bound(texts[i] or "", default_format)
            values, bad = np.where(is_word_cell, bounds[inverse], values), bad & ~is_word_cell
            if default_format.words == "warn":
                self._note_words(is_word_cell & np.isnan(values), expected, "missing")
                self._note_words(is_word_cell & ~np.isnan(values), expected, "its bound")
        self.reject_values(bad, expected)
        self.reject_values(huge := np.abs(values) > LARGEST, f"a number between -{LARGEST:g} and {LARGEST:g}")
        return np.where(huge, np.nan, values)

    def are_words(self, default_format: NumberFormat) -> np.ndarray:
        """Return a mask of the cells that are neither numbers nor missing."""
        bad = self.reading.formats.numbers(self.column or self.name, self.array, default_format)[1]
        return self._filter_mask(bad, lambda text: is_word(text, default_format)) if bad.any() else bad

    def seconds(self, default_format: DateFormat, local: bool = False) -> np.ndarray:
        """Parse dates as Unix seconds, as `numbers` parses numbers. With `local`, ignore any time zone."""
        array = drop_time_zones(self.array) if local else self.array
        seconds, bad = self.reading.formats.seconds(self.column or self.name, array, default_format)
        if bad.any() and self._allows_words(default_format.words):
            words = self._filter_mask(bad, is_placeholder)
            bad = bad & ~words
            if default_format.words == "warn":
                self._note_words(words, "a date", "missing")
        self.reject_values(bad, "a date")
        return seconds

    def tensors(self) -> Sequence[np.ndarray | None]:
        """Return each cell as an array, or None if it is missing or was rejected."""
        if isinstance(self.array, pa.FixedShapeTensorArray) and not self.array.null_count:
            flat = arrow.to_numpy(self.array.storage.flatten(), fill=np.nan)
            return list(flat.reshape(len(self), *self.array.type.shape))
        return [self.tensor(row, value) for row, value in enumerate(self.array.to_pylist())]

    def tensor(self, row: int, value: Any) -> np.ndarray | None:
        """Return one cell's value as an array, or None if it is missing. Reject the row if it is no array."""
        if value is None or value == "" or value in self.reading.data.missing:
            return None
        try:
            if isinstance(value, str):
                flat = parse_vector(value) if value.count("[") < 2 else None
                return np.array(json.loads(value), np.float64) if flat is None else flat
            return np.array(value, np.float64)
        except (ValueError, TypeError, RecursionError):
            self.reject(row, f'holds "{shorten(str(value))}", which is not an array of numbers. Fix it.')
            return None

    def _allows_words(self, policy: WordPolicy) -> bool:
        """Return whether words are accepted. Under "warn" a request fails, as its sender can fix it."""
        return policy == "allow" or (policy == "warn" and self.reading.opens_files)

    def _filter_mask(self, rows: np.ndarray, predicate: Callable[[str], bool]) -> np.ndarray:
        """Narrow a mask to the cells that satisfy a predicate, which runs once for each unique string."""
        texts, inverse = self.distinct()
        passes = np.zeros(len(texts), bool)
        for i in np.unique(inverse[rows]).tolist():
            passes[i] = predicate(texts[i] or "")
        return rows & passes[inverse]

    def _note_words(self, rows: np.ndarray, expected: str, read_as: str) -> None:
        """Record a warning that the masked rows hold words, and how those were read."""
        if rows.any():
            row = int(rows.argmax())
            example = f", such as {quote_all([self.array[row].as_py()])} at {self.place(row)}"
            self.note(rows.sum(), f"is not {expected}, and was read as {read_as},", example)

    def evenly_spaced(self, count: int) -> "Cells":
        """Return at most `count` evenly spaced cells. Their errors are not recorded in this chunk."""
        rows = np.unique(np.linspace(0, len(self) - 1, count).astype(np.int64))
        return replace(self, array=self.array.take(arrow.from_numpy(rows)), faults={})

    def reject(self, row: int, cause: str, may_mean_missing: bool = False) -> None:
        """Mark a row as unusable, unless it already is."""
        if row not in self.faults:
            self.faults[row] = RowFault(cause, self.name, self.place(row), may_mean_missing)

    def reject_values(self, bad: np.ndarray, expected: str) -> None:
        """Mark the masked rows as unusable because their cells are not what `expected` describes."""
        for row in np.flatnonzero(bad).tolist():
            value = shorten(str(self.array[row].as_py()))
            self.reject(row, f'holds "{value}", which is not {expected}.', may_mean_missing=True)

    def note(self, count: int, message: str, example: str = "", is_routine: bool = False) -> None:
        """Add `count` rows to a warning about this column."""
        if count:
            note = self.reading.notes.setdefault(f'column "{self.name}" {message}', Note(example, is_routine))
            note.rows += int(count)

    def note_rows(self, rows: np.ndarray, message: str, is_routine: bool = False) -> None:
        """Add the masked rows to a warning about this column, with the first of them as the example."""
        if rows.any():
            example = quote_all(as_text(self.array.slice(int(rows.argmax()), 1)).to_pylist())
            self.note(rows.sum(), message, f", such as {example}", is_routine)


@dataclass(frozen=True)
class RowChunk:
    """A chunk of a table's rows, with what is needed to parse them and to locate errors."""

    rows: pa.Table
    names: Mapping[str, str]
    """The table's name for each of the model's columns."""
    reading: ReadContext
    place: Callable[[int], str]
    faults: dict[int, RowFault]
    start: int = 0
    """The index of its first row in the table."""

    def cells(self, name: str) -> Cells:
        array = arrow.contiguous(self.rows.column(self.names[name]))
        return Cells(name, array, self.reading, self.place, self.faults, self.cells, self.names[name])

    def shown(self, name: str, width: int) -> list[str]:
        """Return a column's cells for display, each on one line of at most `width` characters."""
        texts = as_text(self.cells(name).array).to_pylist()
        return [shorten(" ".join((text or "")[: 4 * width].split()), width) for text in texts]

    def empty_rows(self) -> int:
        """Count the rows in which every cell is null, leaving out those rejected as unreadable."""
        return len(set(np.flatnonzero(~self.filled_rows()).tolist()) - set(self.faults))

    def filled_rows(self) -> np.ndarray:
        """Return a mask of the rows in which any cell is not null."""
        if not all(column.null_count for column in self.rows.columns):
            return np.ones(len(self.rows), bool)
        return np.any([arrow.to_numpy(arrow.contiguous(cells).is_valid()) for cells in self.rows.columns], 0)

    def only(self, rows: np.ndarray) -> "RowChunk":
        """Return a chunk with only the given rows, and no recorded errors."""

        def place(row: int) -> str:
            return self.place(int(rows[row]))

        return RowChunk(self.rows.take(arrow.from_numpy(rows)), self.names, self.reading, place, {})


Fetch = Callable[[Iterable[int]], dict[int, RowChunk]]
"""A function that fetches rows of a table by index, each as a chunk of one row."""


def iter_chunks(
    table: Table, names: Mapping[str, str], reading: ReadContext, size: int = MAX_CHUNK_ROWS
) -> Iterator[RowChunk]:
    """Yield a table's rows in chunks of at most `size`."""
    rows_before = 0
    for chunk in table.chunks():
        for start in range(0, len(chunk), size):

            def place(row: int, chunk: Chunk = chunk, start: int = start) -> str:
                return chunk.place(start + row)

            bad = ((row, reason) for row, reason in chunk.bad.items() if start <= row < start + size)
            faults = {row - start: RowFault(f"{chunk.place(row)}: {reason}.") for row, reason in bad}
            yield RowChunk(chunk.rows.slice(start, size), names, reading, place, faults, rows_before + start)
        rows_before += len(chunk)
