"""All the codecs of a model: rows to arrays, arrays to batches, and the codecs to files and back."""

import dataclasses
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy

from paceline.data.cache import Arrays
from paceline.data.cells import arrow
from paceline.data.read import Table, match_columns
from paceline.errors import PacelineError, closest, quoted
from paceline.rows.column import Cells, Codec, Reading
from paceline.rows.heads import classes as labels
from paceline.rows.heads import text as titles
from paceline.rows.inputs import category as categories
from paceline.rows.inputs import image as images
from paceline.rows.inputs import ngrams, pretrained, words
from paceline.rows.inputs import number as numbers

DESCRIPTIONS = "columns.json"
TABLES = "columns.safetensors"
PIECE_ROWS = 16_384
PIECE_PIXELS = 1 << 24
_CODECS: list[Any] = [
    *(categories.Categories, numbers.Numbers, numbers.Dates, numbers.Vectors, images.Images),
    *(ngrams.Bag, words.Words, words.Sentences, pretrained.Subwords, pretrained.Architecture),
    *(labels.CategoryLabels, labels.MultiLabels, labels.NumberLabels, titles.Titles),
]


@dataclass(frozen=True)
class Piece:
    """Some rows of a table."""

    rows: pa.Table
    names: Mapping[str, str]
    """The table's own name for each of the model's columns."""
    reading: Reading
    place: Callable[[int], str]
    faults: dict[int, str]

    def cells(self, name: str) -> Cells:
        array = arrow.contiguous(self.rows.column(self.names[name]))
        return Cells(name, array, self.reading, self.place, self.faults, self.cells)

    def only(self, rows: np.ndarray) -> "Piece":
        def place(row: int) -> str:
            return self.place(int(rows[row]))

        return Piece(self.rows.take(arrow.from_numpy(rows)), self.names, self.reading, place, {})

    def spread(self, count: int) -> "Piece":
        """At most `count` rows, evenly spaced."""
        return self.only(np.unique(np.linspace(0, len(self.rows) - 1, count).astype(np.int64)))


def pieces(
    table: Table, names: Mapping[str, str], reading: Reading, size: int = PIECE_ROWS
) -> Iterator[Piece]:
    for chunk in table.chunks():
        for start in range(0, len(chunk), size):

            def place(row: int, chunk: Any = chunk, start: int = start) -> str:
                return chunk.place(start + row)

            faults = {row - start: why for row, why in chunk.bad.items() if start <= row < start + size}
            yield Piece(chunk.rows.slice(start, size), names, reading, place, faults)


@dataclass(frozen=True)
class Layout:
    inputs: dict[str, list[Codec]]
    heads: dict[str, Codec]

    def only(self, names: Collection[str]) -> "Layout":
        inputs = {name: codecs for name, codecs in self.inputs.items() if name in names}
        return Layout(inputs, {name: codec for name, codec in self.heads.items() if name in names})

    def of_kind(self, kind: type) -> dict[str, Any]:
        """The inputs that have a codec of some class, with that codec."""
        return {name: c for name, codecs in self.inputs.items() for c in codecs if isinstance(c, kind)}

    @property
    def piece_rows(self) -> int:
        pixels = sum(c.size[0] * c.size[1] * c.channels for c in self.of_kind(images.Images).values())
        return max(16, min(PIECE_ROWS, PIECE_PIXELS // max(1, pixels)))

    def match(self, table: Table, labels: bool) -> dict[str, str]:
        """The table's names for all the inputs and, with `labels`, for the heads that it has."""
        names = match_columns(table, [*self.inputs, *(self.heads if labels else ())])
        if absent := [name for name in self.inputs if name not in names]:
            near = closest(absent[0], set(table.columns) - set(names.values()))
            hint = (
                f'Is it "{near}"? Rename it.'
                if near
                else f"It has {quoted(table.columns, limit=12)}. Add it."
            )
            raise PacelineError(
                f"{table.name}: the model reads column {quoted(absent)}, which is not here. {hint}"
            )
        if labels and not any(name in names for name in self.heads):
            raise PacelineError(
                f"{table.name}: there is no column {quoted(self.heads)}, so nothing can be scored. "
                "Add the labels, or use `paceline predict` on this file."
            )
        return names

    def encode(self, piece: Piece) -> Arrays:
        """Arrays named `COLUMN/part`, but for the blocks.

        Heads are encoded if the piece has names for them.
        """
        arrays: Arrays = {}
        blocks: dict[str, list[Any]] = {}
        for name, codecs in self.inputs.items():
            cells = piece.cells(name)
            for codec in codecs:
                for part, array in codec.encode(cells).items():
                    if codec.block:
                        blocks.setdefault(codec.block, []).append(array)
                    else:
                        arrays[f"{name}/{part}"] = array
        for name, codec in self.heads.items():
            parts = codec.encode(piece.cells(name)) if name in piece.names else {}
            if isinstance(codec, titles.Titles):
                parts |= codec.encode_source(piece.cells(codec.source))
            arrays |= {f"{name}/{part}": array for part, array in parts.items()}
        return arrays | {block: np.concatenate(parts, axis=1) for block, parts in blocks.items()}

    def collator(self, arrays: Arrays) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
        """Makes the batch of any rows of some encoded arrays."""
        groups: dict[str, Arrays] = {}
        for key, array in arrays.items():
            prefix = key[: key.rfind("/") + 1]
            groups.setdefault(prefix, {})[key.removeprefix(prefix)] = array
        owners = {f"{name}/": codecs[0] for name, codecs in self.inputs.items()}
        owners |= {f"{name}/": codec for name, codec in self.heads.items()}
        plan = [
            (p, Codec() if "features" in own else owners.get(p, Codec()), own) for p, own in groups.items()
        ]
        return lambda rows: {
            prefix + part: array
            for prefix, codec, own in plan
            for part, array in codec.collate(own, rows).items()
        }

    def to_files(self) -> dict[str, bytes]:
        tables: dict[str, np.ndarray] = {}

        def describe(codec: Any) -> dict[str, Any]:
            fields = {field.name: getattr(codec, field.name) for field in dataclasses.fields(codec)}
            keys = {}
            for name in [name for name, value in fields.items() if isinstance(value, np.ndarray)]:
                keys[name] = str(len(tables))
                tables[keys[name]] = np.ascontiguousarray(fields.pop(name))
            return {"kind": codec.kind, "fields": fields, "tables": keys}

        description = {
            "inputs": {name: [describe(codec) for codec in codecs] for name, codecs in self.inputs.items()},
            "heads": {name: describe(codec) for name, codec in self.heads.items()},
        }
        return {DESCRIPTIONS: json.dumps(description).encode(), TABLES: safetensors.numpy.save(tables)}

    @staticmethod
    def from_files(files: Mapping[str, bytes]) -> "Layout":
        description, tables = json.loads(files[DESCRIPTIONS]), safetensors.numpy.load(files[TABLES])
        classes = {codec.kind: codec for codec in _CODECS}

        def build(entry: dict[str, Any]) -> Codec:
            return classes[entry["kind"]](
                **entry["fields"], **{n: tables[key] for n, key in entry["tables"].items()}
            )

        inputs = {
            name: [build(entry) for entry in entries] for name, entries in description["inputs"].items()
        }
        return Layout(inputs, {name: build(entry) for name, entry in description["heads"].items()})
