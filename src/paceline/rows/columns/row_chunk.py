"""Some rows of a table as codecs see them: column by column, each cell knowing its place."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from paceline.config.data import Data
from paceline.data.cells import arrow
from paceline.data.cells.dates import DateFormat, is_placeholder, without_zones
from paceline.data.cells.matching import KnownLabels, flag_of
from paceline.data.cells.numbers import LARGEST, NumberFormat, WordPolicy, is_word, parse_bound
from paceline.data.cells.text import as_text
from paceline.data.column_formats import Spelling
from paceline.data.read import Chunk, Table
from paceline.errors import quoted, shorten

PIECE_ROWS = 16_384


class Reading:
    """What is learnt in one pass over one table. Without a table, the cells are a request's."""

    def __init__(self, data: Data, table: Table | None = None) -> None:
        self.data, self.spelling = data, Spelling(data, table)
        self.folder, self.opens_files = table.folder if table else "", table is not None
        self.notes: dict[str, Note] = {}

    def aside(self) -> "Reading":
        """For cells that are not the file's own, so that nothing is reported about them."""
        other = copy.copy(self)
        other.notes = {}
        return other


@dataclass
class Note:
    """The rows that a remark applies to."""

    example: str
    is_routine: bool
    """Whether some such rows are to be expected in the training data."""
    rows: int = 0


@dataclass(frozen=True)
class Fault:
    """Why a row is unusable."""

    cause: str
    """Without a column, the whole message."""
    column: str | None = None
    place: str = ""
    may_mean_missing: bool = False
    """Whether the cell could be somebody's way to write a missing value. Then `cause` has no remedy yet."""

    def __str__(self) -> str:
        remedy = " Mend it, or list it under data.missing." if self.may_mean_missing else ""
        return (
            self.cause
            if self.column is None
            else f'{self.place}: column "{self.column}" {self.cause}{remedy}'
        )


@dataclass(frozen=True)
class Cells:
    """One column of some rows."""

    name: str
    array: pa.Array
    reading: Reading
    place: Callable[[int], str] = str
    faults: dict[int, Fault] = field(default_factory=dict)
    """Why each unusable row is so. All the columns of the rows share it."""
    neighbour: Callable[[str], "Cells"] | None = None
    column: str | None = None
    """The table's own name for it, if it has a table."""

    def __len__(self) -> int:
        return len(self.array)

    def texts(self) -> list[str]:
        """A missing cell is an empty text."""
        missing = {None, *self.reading.data.missing}
        return ["" if text in missing else text for text in as_text(self.array).to_pylist()]

    def distinct(self) -> tuple[list[str | None], np.ndarray]:
        """The different texts, with None for a missing cell, and each row's position among them."""
        coded = as_text(self.array).dictionary_encode(null_encoding="encode")
        missing = {"", *self.reading.data.missing}
        texts = [None if t is None or t.strip() in missing else t for t in coded.dictionary.to_pylist()]
        return texts, arrow.to_numpy(coded.indices)

    def look_up(self, known: KnownLabels) -> tuple[list[str | None], list[int | None], np.ndarray]:
        """As `distinct`, with each text's position among those that training had."""
        texts, which = self.distinct()
        found = [None if text is None else known.find(text) for text in texts]
        respelt = [
            t is not None and i is not None and known.is_respelt(t) for t, i in zip(texts, found, strict=True)
        ]
        self.note_rows(np.array(respelt, bool)[which], "was read as a value that training spells otherwise")
        return texts, found, which

    def numbers(self, usual: NumberFormat, are_flags: bool = False) -> np.ndarray:
        """NaN where missing. `usual` is the training file's format, for when this file leaves it open."""
        values, bad = self.reading.spelling.numbers(self.column or self.name, self.array, usual)
        if are_flags and bad.any():
            texts, which = self.distinct()
            flags = np.array([flag_of(text or "") for text in texts], float)[which]
            values, bad = np.where(bad, flags, values), bad & np.isnan(flags)
        wanted = "a time such as 01:50:07" if usual.clock else "a finite number"
        if bad.any() and self._tolerates(usual.words):
            words = self._among(bad, lambda text: is_word(text, usual))
            texts, which = self.distinct()
            bounds = np.full(len(texts), np.nan)
            for i in np.unique(which[words]).tolist():
                bounds[i] = parse_bound(texts[i] or "", usual)
            values, bad = np.where(words, bounds[which], values), bad & ~words
            if usual.words == "warn":
                self._note_words(words & np.isnan(values), wanted, "missing")
                self._note_words(words & ~np.isnan(values), wanted, "its bound")
        self.reject_values(bad, wanted)
        self.reject_values(huge := np.abs(values) > LARGEST, f"a number between -{LARGEST:g} and {LARGEST:g}")
        return np.where(huge, np.nan, values)

    def are_words(self, usual: NumberFormat) -> np.ndarray:
        """Return which cells are neither numbers nor missing."""
        bad = self.reading.spelling.numbers(self.column or self.name, self.array, usual)[1]
        return self._among(bad, lambda text: is_word(text, usual)) if bad.any() else bad

    def seconds(self, usual: DateFormat, local: bool = False) -> np.ndarray:
        """The same for dates. With `local`, any zone is ignored."""
        array = without_zones(self.array) if local else self.array
        seconds, bad = self.reading.spelling.seconds(self.column or self.name, array, usual)
        if bad.any() and self._tolerates(usual.words):
            words = self._among(bad, is_placeholder)
            bad = bad & ~words
            if usual.words == "warn":
                self._note_words(words, "a date", "missing")
        self.reject_values(bad, "a date")
        return seconds

    def _tolerates(self, policy: WordPolicy) -> bool:
        """A request is refused in place of a warning, since its sender can correct it at once."""
        return policy == "allow" or (policy == "warn" and self.reading.opens_files)

    def _among(self, rows: np.ndarray, test: Callable[[str], bool]) -> np.ndarray:
        """Narrow a mask to the cells that pass a test, which runs once for each distinct text."""
        texts, which = self.distinct()
        passes = np.zeros(len(texts), bool)
        for i in np.unique(which[rows]).tolist():
            passes[i] = test(texts[i] or "")
        return rows & passes[which]

    def _note_words(self, rows: np.ndarray, wanted: str, reading: str) -> None:
        if rows.any():
            row = int(rows.argmax())
            example = f", such as {quoted([self.array[row].as_py()])} at {self.place(row)}"
            self.note(rows.sum(), f"is not {wanted}, and was read as {reading},", example)

    def spread(self, count: int) -> "Cells":
        """At most `count` cells, evenly spaced. What is wrong with them is not recorded."""
        rows = np.unique(np.linspace(0, len(self) - 1, count).astype(np.int64))
        return replace(self, array=self.array.take(arrow.from_numpy(rows)), faults={})

    def reject(self, row: int, cause: str, may_mean_missing: bool = False) -> None:
        if row not in self.faults:
            self.faults[row] = Fault(cause, self.name, self.place(row), may_mean_missing)

    def reject_values(self, bad: np.ndarray, wanted: str) -> None:
        for row in np.flatnonzero(bad).tolist():
            value = shorten(str(self.array[row].as_py()))
            self.reject(row, f'holds "{value}", which is not {wanted}.', may_mean_missing=True)

    def note(self, count: int, remark: str, example: str = "", is_routine: bool = False) -> None:
        if count:
            note = self.reading.notes.setdefault(f'column "{self.name}" {remark}', Note(example, is_routine))
            note.rows += int(count)

    def note_rows(self, rows: np.ndarray, remark: str, is_routine: bool = False) -> None:
        """`rows` is a mask, and the first of them is the example."""
        if rows.any():
            example = quoted(as_text(self.array.slice(int(rows.argmax()), 1)).to_pylist())
            self.note(rows.sum(), remark, f", such as {example}", is_routine)


@dataclass(frozen=True)
class Piece:
    """Some rows of a table."""

    rows: pa.Table
    names: Mapping[str, str]
    """The table's own name for each of the model's columns."""
    reading: Reading
    place: Callable[[int], str]
    faults: dict[int, Fault]
    start: int = 0
    """The number of its first row in the table."""

    def cells(self, name: str) -> Cells:
        array = arrow.contiguous(self.rows.column(self.names[name]))
        return Cells(name, array, self.reading, self.place, self.faults, self.cells, self.names[name])

    def shown(self, name: str, width: int) -> list[str]:
        """A column's cells, each on one short line."""
        texts = as_text(self.cells(name).array).to_pylist()
        return [shorten(" ".join((text or "")[: 4 * width].split()), width) for text in texts]

    def empty_rows(self) -> int:
        """But for the unreadable ones."""
        if not all(column.null_count for column in self.rows.columns):
            return 0
        filled = np.any([arrow.to_numpy(arrow.contiguous(own).is_valid()) for own in self.rows.columns], 0)
        return len(set(np.flatnonzero(~filled).tolist()) - set(self.faults))

    def only(self, rows: np.ndarray) -> "Piece":
        def place(row: int) -> str:
            return self.place(int(rows[row]))

        return Piece(self.rows.take(arrow.from_numpy(rows)), self.names, self.reading, place, {})


Fetch = Callable[[Iterable[int]], dict[int, Piece]]
"""Some rows of a table by their numbers, each as a piece of its own."""


def pieces(
    table: Table, names: Mapping[str, str], reading: Reading, size: int = PIECE_ROWS
) -> Iterator[Piece]:
    before = 0
    for chunk in table.chunks():
        for start in range(0, len(chunk), size):

            def place(row: int, chunk: Chunk = chunk, start: int = start) -> str:
                return chunk.place(start + row)

            bad = ((row, why) for row, why in chunk.bad.items() if start <= row < start + size)
            faults = {row - start: Fault(f"{chunk.place(row)}: {why}.") for row, why in bad}
            yield Piece(chunk.rows.slice(start, size), names, reading, place, faults, before + start)
        before += len(chunk)
