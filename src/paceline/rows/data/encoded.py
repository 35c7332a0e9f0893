"""Encoding a whole table into cached arrays, and reporting the problems found on the way."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from paceline import notices
from paceline.config.data import Data
from paceline.data.cache import Arrays, load_or_compute, make_cache_key
from paceline.data.read import Table
from paceline.errors import PacelineError, pluralize, quote_all
from paceline.rows.columns.base import of_column
from paceline.rows.columns.head_base import NO_LABEL
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.columns.row_chunk import Note, ReadContext, RowChunk, iter_chunks

MAX_LISTED_FAULTS = 5
ROUTINE_SHARE = 0.1
"""This fraction of a training file's rows may have rare values without a warning."""
_TABLE_PLACEHOLDER = "<<table>>"
"""This replaces the file's name in cached messages, since the same content may return under another name."""


@dataclass
class EncodingDiagnostics:
    """The problems found while encoding a table. They are cached with the arrays, and reported each time."""

    rows: int = 0
    bad_rows: int = 0
    faults: list[str] = field(default_factory=list)
    notes: list[dict[str, Any]] = field(default_factory=list)
    """Each entry holds the fields of a `Note`, and its message under `remark`."""
    ambiguities: dict[str, str] = field(default_factory=dict)
    """This maps a column to a warning that its detected format could be wrong."""
    labels: dict[str, list[Any]] = field(default_factory=dict)
    """Each head has a count of known labels, a count of unknown labels, and an example of an unknown one."""
    incomplete_rows: int = 0
    incomplete_columns: list[str] = field(default_factory=list)
    """The inputs that those rows lack, and that training never did."""

    def count_unexpected(self, chunk: RowChunk, missing: dict[str, np.ndarray]) -> None:
        """Count the usable rows that lack an input, given a mask of the chunk's rows for each."""
        for name, rows in missing.items():
            rows[list(chunk.faults)] = False
            if rows.any() and name not in self.incomplete_columns:
                self.incomplete_columns.append(name)
        self.incomplete_rows += int(np.any(list(missing.values()), 0).sum())

    def count(self, preprocessor: Preprocessor, chunk: RowChunk, arrays: Arrays) -> np.ndarray:
        """Record a chunk's problems, and return a mask of its usable rows."""
        self.rows += len(chunk.rows)
        if empty := chunk.empty_rows():
            note = chunk.reading.notes.setdefault("every cell is empty", Note(example="", is_routine=True))
            note.rows += empty
        self.bad_rows += len(chunk.faults)
        self.faults += (str(chunk.faults[row]) for row in sorted(chunk.faults))
        del self.faults[MAX_LISTED_FAULTS:]
        self.notes = [{"remark": remark, **vars(note)} for remark, note in chunk.reading.notes.items()]
        self.ambiguities = chunk.reading.formats.ambiguities
        for name, codec in preprocessor.heads.items():
            labels = codec.label_ids(of_column(arrays, name)) if name in chunk.names else None
            if labels is not None:
                entry = self.labels.setdefault(name, [0, 0, None])
                unseen = np.flatnonzero(labels.values < NO_LABEL)
                entry[0], entry[1] = entry[0] + int((labels.values >= 0).sum()), entry[1] + len(unseen)
                if len(unseen) and entry[2] is None:
                    row = int(labels.offsets.searchsorted(unseen[0], "right")) - 1
                    entry[2] = f'"{chunk.cells(name).array[row].as_py()}" at {chunk.place(row)}'
        usable = np.ones(len(chunk.rows), bool)
        usable[list(chunk.faults)] = False
        return usable

    def require_usable(self, table: str, max_bad_rows: float) -> None:
        """Raise an error if the fraction of unusable rows exceeds `max_bad_rows`."""
        if self.bad_rows > max_bad_rows * self.rows:
            raise PacelineError(
                "\n".join(self.faults)
                + f"\n{table} has {pluralize(self.bad_rows, 'unusable row')} of {self.rows:,}. "
                f"To skip such rows, raise data.max_bad_rows above its {max_bad_rows:g}."
            )

    def report(
        self, table: str, preprocessor: Preprocessor, outcome: str = "skipped", routine_share: float = 0.0
    ) -> None:
        """Warn of the recorded problems, and raise an error if a target has only unknown labels.

        A routine note is shown only if it applies to more than `routine_share` of the rows.
        """
        for column, warning in self.ambiguities.items():
            notices.warn(f'{table}, column "{column}": {warning}')
        for name, (known, unseen, example) in self.labels.items():
            if unseen and not known:
                raise PacelineError(
                    f'{table}: no label in column "{name}" was in training, such as {example}. '
                    f"The training labels are {quote_all(preprocessor.heads[name].class_names())}. "
                    "Spell them the same way."
                )
            if unseen:
                notices.warn(
                    f'{table}: column "{name}" has {pluralize(unseen, "label")} that training lacks, '
                    f"such as {example}. Each counts as wrong."
                )
        if self.bad_rows:
            heading = f"{table}: {pluralize(self.bad_rows, 'unusable row')} {outcome}:"
            notices.warn("\n".join([heading, *self.faults]))
        if self.incomplete_rows:
            notices.warn(
                f"{table}: a value that training always had is missing in "
                f"{pluralize(self.incomplete_rows, 'row')}, "
                f"in {quote_all(self.incomplete_columns, limit=12)}. "
                "It is taken as unknown, so those predictions are less exact."
            )
        for note in self.notes:
            if not note["is_routine"] or note["rows"] > routine_share * self.rows:
                notices.warn(
                    f"{table}: {note['remark']} in {pluralize(note['rows'], 'row')}{note['example']}."
                )


@dataclass(frozen=True)
class EncodedTable:
    """A table's encoded arrays, with a mask of its usable rows."""

    arrays: Arrays
    usable: np.ndarray
    keys: dict[str, str]
    """The cache key that each input's arrays are under."""


def encode_table(
    table: Table, preprocessor: Preprocessor, data: Data, file_hashes: Mapping[str, str], max_bad_rows: float
) -> EncodedTable:
    """Encode a table, or load it from the cache, and report its problems.

    `file_hashes` has an entry for each column that names files.
    """
    names = preprocessor.match(table, labels=True)
    escaped_name = json.dumps(table.name)[1:-1]
    # A column that is slow to encode has its own cache entry, which other changes leave valid.
    costly = [name for name, codec in preprocessor.codecs() if codec.is_costly]
    others = [name for name in (*preprocessor.inputs, *preprocessor.heads) if name not in costly]
    arrays: Arrays = {}
    keys: dict[str, str] = {}
    usable = np.ones(1, bool)
    for group in (*([name] for name in costly), others):
        subset = preprocessor.only(group)

        def encode(subset: Preprocessor = subset) -> Iterator[Arrays]:
            diagnostics = EncodingDiagnostics()
            for chunk in iter_chunks(table, names, ReadContext(data, table), subset.chunk_rows):
                encoded = subset.encode(chunk)
                yield encoded | {"usable": diagnostics.count(subset, chunk, encoded)}
            if not diagnostics.rows:
                raise PacelineError(f"{table.name}: there are no rows here. Give a file that has some.")
            remarks = json.dumps(vars(diagnostics)).replace(escaped_name + ":", _TABLE_PLACEHOLDER + ":")
            yield {"remarks": np.frombuffer(remarks.encode(), np.uint8)}

        codecs = hashlib.sha256(b"".join(subset.to_files().values())).hexdigest()
        key = make_cache_key(
            "table", table.fingerprint(), file_hashes.get(group[0]), data.read.plain(), data.missing, codecs
        )
        arrays |= load_or_compute(key, encode)
        stored = np.asarray(arrays.pop("remarks")).tobytes().decode()
        diagnostics = EncodingDiagnostics(**json.loads(stored.replace(_TABLE_PLACEHOLDER, escaped_name)))
        diagnostics.require_usable(table.name, max_bad_rows)
        diagnostics.report(table.name, subset, routine_share=ROUTINE_SHARE)
        usable = usable & np.asarray(arrays.pop("usable"))
        keys |= dict.fromkeys(group, key)
    return EncodedTable(arrays, usable, keys)
