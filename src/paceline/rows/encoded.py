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
from paceline.data.ragged import Ragged
from paceline.data.read import Table
from paceline.errors import PacelineError, counted, quoted
from paceline.rows.column import Reading
from paceline.rows.heads.classes import NO_LABEL, Classes
from paceline.rows.inputs.image import Images
from paceline.rows.layout import Layout, Piece, pieces

NAMED_FAULTS = 5
_ANY_TABLE = "<<table>>"
"""Stands for the file in cached messages, since the same content may come again under another name."""


@dataclass
class Tally:
    """What a pass over a table has to report. It is cached with the arrays, and reported again each time."""

    rows: int = 0
    bad_rows: int = 0
    faults: list[str] = field(default_factory=list)
    notes: dict[str, int] = field(default_factory=dict)
    labels: dict[str, list[Any]] = field(default_factory=dict)
    """For each head: labels that training had, labels that it had not, and a cell with one of those."""

    def count(self, layout: Layout, piece: Piece, arrays: Arrays) -> np.ndarray:
        """Gives which of the piece's rows are usable."""
        self.rows += len(piece.rows)
        self.bad_rows += len(piece.faults)
        self.faults = [*self.faults, *(piece.faults[row] for row in sorted(piece.faults))][:NAMED_FAULTS]
        self.notes = dict(piece.reading.notes)
        for name, codec in layout.heads.items():
            if isinstance(codec, Classes) and name in piece.names:
                labels = arrays[f"{name}/labels"]
                ids = labels.values if isinstance(labels, Ragged) else labels
                entry, unseen = self.labels.setdefault(name, [0, 0, None]), np.flatnonzero(ids < NO_LABEL)
                entry[0], entry[1] = entry[0] + int((ids >= 0).sum()), entry[1] + len(unseen)
                if len(unseen) and entry[2] is None:
                    row = (
                        labels.offsets.searchsorted(unseen[0], "right") - 1
                        if isinstance(labels, Ragged)
                        else unseen[0]
                    )
                    entry[2] = f'"{piece.cells(name).array[int(row)].as_py()}" at {piece.place(int(row))}'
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

    def report(self, table: str, layout: Layout, outcome: str = "skipped") -> None:
        for name, (known, unseen, example) in self.labels.items():
            codec = layout.heads[name]
            assert isinstance(codec, Classes)
            if unseen and not known:
                raise PacelineError(
                    f'{table}: no label in column "{name}" was in training, such as {example}. '
                    f"The training labels are {quoted(codec.classes)}. Spell them the same way."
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
        for remark, rows in self.notes.items():
            notices.warn(f"{table}: {remark} in {counted(rows, 'row')}.")


@dataclass(frozen=True)
class Encoded:
    arrays: Arrays
    usable: np.ndarray
    keys: dict[str, str]
    """The cache key that each input's arrays are under."""


def encode_table(
    table: Table, layout: Layout, data: Data, contents: Mapping[str | None, str], max_bad_rows: float
) -> Encoded:
    """`contents` holds the table's hash under None, and for each image column the hash of its files."""
    names = layout.match(table, labels=True)
    spelled = json.dumps(table.name)[1:-1]
    pictures = list(layout.of_kind(Images))
    # Pictures are slow to decode, so they have entries of their own that other changes leave alone.
    groups = [[name] for name in pictures] + [
        [n for n in (*layout.inputs, *layout.heads) if n not in pictures]
    ]
    arrays: Arrays = {}
    keys: dict[str, str] = {}
    usable = np.ones(1, bool)
    for group in groups:
        part = layout.only(group)

        def encode(part: Layout = part) -> Iterator[Arrays]:
            tally = Tally()
            for piece in pieces(table, names, Reading(data, table.folder), part.piece_rows):
                encoded = part.encode(piece)
                yield encoded | {"usable": tally.count(part, piece, encoded)}
            if not tally.rows:
                raise PacelineError(f"{table.name}: there are no rows here. Give a file that has some.")
            yield {
                "tally": np.frombuffer(
                    json.dumps(vars(tally)).replace(spelled + ":", _ANY_TABLE + ":").encode(), np.uint8
                )
            }

        codecs = hashlib.sha256(b"".join(part.to_files().values())).hexdigest()
        key = key_of(contents[None], contents.get(group[0]), data.read.plain(), data.missing, codecs)
        arrays |= cached(key, encode)
        stored = np.asarray(arrays.pop("tally")).tobytes().decode()
        tally = Tally(**json.loads(stored.replace(_ANY_TABLE, spelled)))
        tally.require_usable(table.name, max_bad_rows)
        tally.report(table.name, part)
        usable = usable & np.asarray(arrays.pop("usable"))
        keys |= dict.fromkeys(group, key)
    return Encoded(arrays, usable, keys)
