"""Defines a table that is read in chunks, whatever kind of files it comes from."""

import hashlib
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache

import numpy as np
import pyarrow as pa

from paceline import notices
from paceline.config.data import ReadOptions
from paceline.data.cells import arrow
from paceline.data.cells.text import as_text
from paceline.data.read.limits import REMEMBERED_BYTES, require_width
from paceline.errors import PacelineError, pluralize, quote_all


@dataclass(frozen=True)
class Chunk:
    """Holds consecutive rows. `place(i)` names row i's file and line; `bad` says why a row is unreadable."""

    rows: pa.Table
    place: Callable[[int], str]
    bad: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.rows.num_rows

    def column(self, name: str) -> pa.Array:
        return arrow.contiguous(self.rows.column(name))

    def only(self, keep: np.ndarray) -> "Chunk":
        """Return the rows where the mask `keep` is true, which keep their file and line."""
        indices = np.flatnonzero(keep)
        bad = {int(np.searchsorted(indices, i)): reason for i, reason in self.bad.items() if keep[i]}
        return Chunk(self.rows.filter(arrow.from_numpy(keep)), lambda i: self.place(int(indices[i])), bad)

    def without_bad(self) -> "Chunk":
        return self.only(~np.isin(np.arange(len(self)), list(self.bad))) if self.bad else self


@dataclass(frozen=True)
class ReadRequest:
    """Holds what every reader is given: the user's options, and the columns that the caller expects."""

    options: ReadOptions
    expected: Sequence[str] = ()
    encodings: dict[str, str] = field(default_factory=dict)  # by a file's SHA-256; readers add their guesses
    every_row: bool = False  # whether to keep rows that are not examples, such as empty ones and totals
    head_types: Mapping[str, str | None] = field(default_factory=dict)  # of each target, if it is known


@dataclass(frozen=True)
class Part:
    """Describes one file of a table. `read` yields every row, and marks those that it could not read."""

    name: str
    columns: list[str]
    description: str
    read: Callable[[], Iterator[Chunk]]
    optional_columns: bool = False  # records name their own fields, so one file may lack a field of another
    decimal: str | None = None  # the decimal separator that files of this kind mostly have
    partitions: Mapping[str, str | None] = field(default_factory=dict)  # the columns that its path holds
    dtypes: Mapping[str, str] = field(default_factory=dict)  # a frame's, such as "category"
    unnamed_index: Sequence[str] = ()  # the columns that are levels of a frame's index without a name
    dataset_info: bytes = b""  # the JSON in which Hugging Face describes the columns
    digest: str = ""  # the hash of a query's result, which stands for the content in place of the file's


@dataclass(eq=False)
class Table:
    """Reads the rows of one or more files. Each call of `chunks` reads them again, unless they are cached."""

    name: str
    parts: Sequence[Part]
    folder: str
    hash_content: Callable[[], str]
    max_bad_rows: float = 0.0
    keep_bad_rows: bool = False
    guessed_encodings: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        first, count = self.parts[0], len(self.parts)
        self.columns, self.decimal, self.dtypes = _merge_columns(self.parts), first.decimal, first.dtypes
        self.description = first.description + (f"; {count:,} files" if count > 1 else "")
        self.skipped = 0
        self._content_fingerprint = cache(self.hash_content)
        self._warn_once = cache(notices.warn)
        self._read_whole = self._caching = False
        self._cached_chunks: list[Chunk] = []

    def fingerprint(self, columns: Container[str] | None = None) -> str:
        """Return a hash of the content, not of the name or date. Of the partitions, only `columns` count."""
        pairs = (pair for part in self.parts for pair in part.partitions.items())
        used = [pair for pair in pairs if columns is None or pair[0] in columns]
        return self._content_fingerprint() + (hashlib.sha256(repr(used).encode()).hexdigest() if used else "")

    def encodings(self) -> dict[str, str]:
        """Return the guessed encodings, by each file's SHA-256.

        This reads the whole table if no pass has yet, since the last row may be the first to need a guess.
        """
        if not self._read_whole:
            deque(self.chunks(), maxlen=0)
        return dict(self.guessed_encodings)

    def enable_cache(self) -> "Table":
        """Cache the rows in memory after the next whole pass, if they are few, and return this table."""
        self._caching = True
        return self

    def chunks(self) -> Iterator[Chunk]:
        if self._cached_chunks or not self._caching:
            yield from self._cached_chunks or self._read()
            return
        seen: list[Chunk] = []
        size = 0
        for chunk in self._read():
            size += chunk.rows.nbytes
            seen = [*seen, chunk] if size <= REMEMBERED_BYTES else []
            yield chunk
        self._cached_chunks = seen

    def _read(self) -> Iterator[Chunk]:
        """Yield every part's chunks, skipping unreadable rows up to the limit unless they are to be kept."""
        rows = bad = 0
        examples: list[tuple[str, str]] = []
        for part in self.parts:
            for chunk in part.read():
                rows += len(chunk)
                bad += len(chunk.bad)
                examples += [(chunk.place(i), chunk.bad[i]) for i in sorted(chunk.bad)[: 4 - len(examples)]]
                if chunk.bad and not self.keep_bad_rows:
                    # Stop early when the good rows still to come can hardly make up for these.
                    if not self.max_bad_rows or bad > max(100_000, self.max_bad_rows * rows * 10):
                        raise self._make_bad_rows_error(examples, bad, rows)
                    chunk = chunk.without_bad()
                if len(chunk):
                    yield chunk if part.columns == self.columns else self._align_columns(chunk, part)
        self._read_whole = True
        if self.keep_bad_rows:
            return
        if bad > self.max_bad_rows * rows:
            raise self._make_bad_rows_error(examples, bad, rows)
        self.skipped = bad
        if bad:
            self._warn_once(
                f"Skipped: {pluralize(bad, 'unreadable row')} of {rows:,}. {_list_bad_rows(examples, bad)}"
            )

    def _align_columns(self, chunk: Chunk, part: Part) -> Chunk:
        """Return a chunk with the table's column names and order, and nulls for columns that it lacks."""
        part_names = _match_names(part.columns, self.columns)
        arrays = [
            chunk.rows.column(part_names[n]) if n in part_names else pa.nulls(len(chunk), pa.string())
            for n in self.columns
        ]
        return Chunk(pa.Table.from_arrays(arrays, self.columns), chunk.place, chunk.bad)

    def _make_bad_rows_error(self, examples: list[tuple[str, str]], bad: int, rows: int) -> PacelineError:
        allowed = "No row may be skipped here."
        if fraction := self.max_bad_rows:
            allowed = (
                f"{bad:,} of {pluralize(rows, 'row')} cannot be read; {fraction * 100:g}% may be skipped."
            )
        return PacelineError(
            f"{_list_bad_rows(examples, bad)} {allowed} Fix the file, say how to read it under data.read, "
            "or allow more with data.max_bad_rows."
        )


def match_columns(table: Table, names: Sequence[str]) -> dict[str, str]:
    """Return the table's name for each of `names` that it has, whatever the case or the outer spaces.

    An object that is null in every row has no columns for its fields, so it stands for each of them.
    """
    matches = _match_names(table.columns, names)
    parents = [name[:i] for name in names if name not in matches for i, c in enumerate(name) if c == "."]
    empty = _match_names(table.columns, parents) if parents else {}
    for chunk in table.chunks() if empty else ():
        empty = {
            parent: column
            for parent, column in empty.items()
            if as_text(chunk.column(column)).null_count == len(chunk)
        }
    fields = {
        name: column for parent, column in empty.items() for name in names if name.startswith(f"{parent}.")
    }
    return fields | matches


@lru_cache(4096)
def column_key(name: str) -> str:
    """Return a column name normalized for comparison, ignoring case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", _strip_bom(name)).split()).casefold()


def column_names(cells: Sequence[str | None], source: str) -> list[str]:
    """Return unique names from a header: a blank is named for its position, and a repeat gets a number."""
    require_width(len(cells), source)
    cleaned = list(map(_clean_name, cells))
    taken = set(cleaned)
    names: dict[str, None] = {}
    next_suffix: dict[str, int] = {}
    for position, cell in enumerate(cleaned, 1):
        name = base = cell or f"column_{position}"
        while name in names or (name != cell and name in taken):
            next_suffix[base] = next_suffix.get(base, 1) + 1
            name = f"{base}_{next_suffix[base]}"
        names[name] = None
    if repeats := [name for name in next_suffix if name in taken]:
        notices.warn(
            f"{source}: more than one column is named {quote_all(repeats)}. "
            'The later ones end in "_2" and so on.'
        )
    return list(names)


def locate_by_number(name: str, unit: str, start: int) -> Callable[[int], str]:
    """Return a function that names a row by its number, for a chunk after `start` earlier rows."""
    return lambda i: f"{name}, {unit} {start + i + 1}"


def locate_by_line(name: str, lines: Sequence[int]) -> Callable[[int], str]:
    """Return a function that names a chunk's row as "file:line"."""
    return lambda i: f"{name}:{lines[i]}"


@lru_cache(4096)
def _clean_name(cell: str | None) -> str:
    return re.sub(r"\s*[\r\n]\s*", " ", _strip_bom(cell or "")).strip()


def _strip_bom(name: str) -> str:
    """Remove a byte order mark, which other programs may leave in a file's first column name."""
    return name.encode(errors="replace").decode("utf-8-sig")


def _match_names(available: Iterable[str], requested: Sequence[str]) -> dict[str, str]:
    """Map each requested name to an available one: the exact name, or else one with the same `column_key`."""
    exact = dict.fromkeys(available)
    requested_set = set(requested)
    by_key: dict[str, str] = {}
    for name in exact:
        if name not in requested_set:
            by_key.setdefault(column_key(name), name)
    matches = {name: name if name in exact else by_key.get(column_key(name)) for name in requested}
    return {name: match for name, match in matches.items() if match is not None}


def _merge_columns(parts: Sequence[Part]) -> list[str]:
    """Return the table's columns, raising if files disagree, unless their columns are optional."""
    first = parts[0]
    columns = list(first.columns)
    for part in parts[1:]:
        matches = _match_names(part.columns, columns)
        matched = set(matches.values())
        extra = [name for name in part.columns if name not in matched]
        may_differ = matches and part.optional_columns and first.optional_columns
        if (extra or len(matches) < len(columns)) and not may_differ:
            raise PacelineError(
                f"{part.name}: its columns are {quote_all(part.columns, 8)}, but those of {first.name} are "
                f"{quote_all(first.columns, 8)}. "
                "Name one file, or a pattern that matches only files of one table."
            )
        columns += extra
    return columns


def _list_bad_rows(examples: list[tuple[str, str]], count: int) -> str:
    """Return a message with the first unreadable row's location and reason, and where others are."""
    (location, reason), *others = examples
    more = f" and {count - len(examples):,} more" if count > len(examples) else ""
    return f"{location}: {reason}." + (f" Also {'; '.join(p for p, _ in others)}{more}." if others else "")
