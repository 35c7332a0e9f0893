"""A whole table as arrays in the cache, and what went wrong on the way."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from paceline import notices
from paceline.config.data import Data
from paceline.data.cache import Arrays, cached, key_of
from paceline.data.read import Table
from paceline.errors import PacelineError, counted, quoted
from paceline.rows.columns.base import NO_LABEL, of_column
from paceline.rows.columns.preprocessor import Layout
from paceline.rows.columns.row_chunk import Note, Piece, Reading, pieces

NAMED_FAULTS = 5
ROUTINE_SHARE = 0.1
"""Of a file that is trained on, so many rows may have rare values without a word about it."""
_ANY_TABLE = "<<table>>"
"""Stands for the file in cached messages, since the same content may come again under another name."""


@dataclass
class Remarks:
    """What a pass over a table has to report. It is cached with the arrays, and reported again each time."""

    rows: int = 0
    bad_rows: int = 0
    faults: list[str] = field(default_factory=list)
    notes: list[dict[str, Any]] = field(default_factory=list)
    """Each a `Note`, with its remark."""
    doubts: dict[str, str] = field(default_factory=dict)
    labels: dict[str, list[Any]] = field(default_factory=dict)
    """For each head: labels that training had, labels that it had not, and a cell with one of those."""
    incomplete_rows: int = 0
    incomplete_columns: list[str] = field(default_factory=list)
    """The inputs that those rows lack, and that training never did."""

    def count_unexpected(self, piece: Piece, missing: dict[str, np.ndarray]) -> None:
        """Count the usable rows that lack an input, given a mask of the piece's rows for each."""
        for name, rows in missing.items():
            rows[list(piece.faults)] = False
            if rows.any() and name not in self.incomplete_columns:
                self.incomplete_columns.append(name)
        self.incomplete_rows += int(np.any(list(missing.values()), 0).sum())

    def count(self, layout: Layout, piece: Piece, arrays: Arrays) -> np.ndarray:
        """Gives which of the piece's rows are usable."""
        self.rows += len(piece.rows)
        if empty := piece.empty_rows():
            piece.reading.notes.setdefault(
                "every cell is empty", Note(example="", is_routine=True)
            ).rows += empty
        self.bad_rows += len(piece.faults)
        self.faults = [*self.faults, *(str(piece.faults[row]) for row in sorted(piece.faults))][:NAMED_FAULTS]
        self.notes = [{"remark": remark, **vars(note)} for remark, note in piece.reading.notes.items()]
        self.doubts = piece.reading.spelling.doubts
        for name, codec in layout.heads.items():
            labels = codec.label_ids(of_column(arrays, name)) if name in piece.names else None
            if labels is not None:
                entry, unseen = (
                    self.labels.setdefault(name, [0, 0, None]),
                    np.flatnonzero(labels.values < NO_LABEL),
                )
                entry[0], entry[1] = entry[0] + int((labels.values >= 0).sum()), entry[1] + len(unseen)
                if len(unseen) and entry[2] is None:
                    row = int(labels.offsets.searchsorted(unseen[0], "right")) - 1
                    entry[2] = f'"{piece.cells(name).array[row].as_py()}" at {piece.place(row)}'
        usable = np.ones(len(piece.rows), bool)
        usable[list(piece.faults)] = False
        return usable

    def require_usable(self, table: str, max_bad_rows: float) -> None:
        if self.bad_rows > max_bad_rows * self.rows:
            raise PacelineError(
                "\n".join(self.faults)
                + f"\n{table} has {counted(self.bad_rows, 'unusable row')} of {self.rows:,}. "
                f"To skip such rows, raise data.max_bad_rows above its {max_bad_rows:g}."
            )

    def report(
        self, table: str, layout: Layout, outcome: str = "skipped", routine_share: float = 0.0
    ) -> None:
        """A routine remark is made only if it applies to more than `routine_share` of the rows."""
        for column, doubt in self.doubts.items():
            notices.warn(f'{table}, column "{column}": {doubt}')
        for name, (known, unseen, example) in self.labels.items():
            if unseen and not known:
                raise PacelineError(
                    f'{table}: no label in column "{name}" was in training, such as {example}. '
                    f"The training labels are {quoted(layout.heads[name].class_names())}. "
                    "Spell them the same way."
                )
            if unseen:
                notices.warn(
                    f'{table}: column "{name}" has {counted(unseen, "label")} that training lacks, '
                    f"such as {example}. Each counts as wrong."
                )
        if self.bad_rows:
            notices.warn(
                "\n".join([f"{table}: {counted(self.bad_rows, 'unusable row')} {outcome}:", *self.faults])
            )
        if self.incomplete_rows:
            notices.warn(
                f"{table}: a value that training always had is missing in "
                f"{counted(self.incomplete_rows, 'row')}, in {quoted(self.incomplete_columns, limit=12)}. "
                "It is taken as unknown, so those predictions are less exact."
            )
        for note in self.notes:
            if not note["is_routine"] or note["rows"] > routine_share * self.rows:
                notices.warn(f"{table}: {note['remark']} in {counted(note['rows'], 'row')}{note['example']}.")


@dataclass(frozen=True)
class Encoded:
    arrays: Arrays
    usable: np.ndarray
    keys: dict[str, str]
    """The cache key that each input's arrays are under."""


def encode_table(
    table: Table, layout: Layout, data: Data, file_hashes: Mapping[str, str], max_bad_rows: float
) -> Encoded:
    """`file_hashes` has an entry for each column that names files."""
    names = layout.match(table, labels=True)
    spelled = json.dumps(table.name)[1:-1]
    # What is slow to encode has an entry of its own, which other changes leave alone.
    costly = [name for name, codec in layout.codecs() if codec.is_costly]
    groups = [*([name] for name in costly), [n for n in (*layout.inputs, *layout.heads) if n not in costly]]
    arrays: Arrays = {}
    keys: dict[str, str] = {}
    usable = np.ones(1, bool)
    for group in groups:
        part = layout.only(group)

        def encode(part: Layout = part) -> Iterator[Arrays]:
            remarks = Remarks()
            for piece in pieces(table, names, Reading(data, table), part.piece_rows):
                encoded = part.encode(piece)
                yield encoded | {"usable": remarks.count(part, piece, encoded)}
            if not remarks.rows:
                raise PacelineError(f"{table.name}: there are no rows here. Give a file that has some.")
            yield {
                "remarks": np.frombuffer(
                    json.dumps(vars(remarks)).replace(spelled + ":", _ANY_TABLE + ":").encode(), np.uint8
                )
            }

        codecs = hashlib.sha256(b"".join(part.to_files().values())).hexdigest()
        key = key_of(
            "table", table.fingerprint(), file_hashes.get(group[0]), data.read.plain(), data.missing, codecs
        )
        arrays |= cached(key, encode)
        stored = np.asarray(arrays.pop("remarks")).tobytes().decode()
        remarks = Remarks(**json.loads(stored.replace(_ANY_TABLE, spelled)))
        remarks.require_usable(table.name, max_bad_rows)
        remarks.report(table.name, part, routine_share=ROUTINE_SHARE)
        usable = usable & np.asarray(arrays.pop("usable"))
        keys |= dict.fromkeys(group, key)
    return Encoded(arrays, usable, keys)
