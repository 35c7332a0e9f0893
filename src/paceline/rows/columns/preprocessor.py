"""All the codecs of a model: rows to arrays, arrays to batches, and the codecs to files and back."""

import dataclasses
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
import safetensors.numpy

from paceline import notices
from paceline.data.cache import Arrays
from paceline.data.ragged import Ragged
from paceline.data.read import Table, match_columns
from paceline.errors import PacelineError, closest, quoted
from paceline.rows.columns.base import Batching, Codec, Dense, Head, Input, Probe, of_column
from paceline.rows.columns.features import Features, Sparse
from paceline.rows.columns.registry import CODECS
from paceline.rows.columns.roles import RowWeights, Ties
from paceline.rows.columns.row_chunk import PIECE_ROWS, Piece

DESCRIPTIONS = "columns.json"
TABLES = "columns.safetensors"
WEIGHTS = "row_weights"

Collate = Callable[[np.ndarray], Dense]


class _Stored(TypedDict):
    kind: str
    fields: dict[str, Any]
    tables: dict[str, str]


@dataclass(frozen=True)
class Layout:
    inputs: dict[str, list[Input]]
    heads: dict[str, Head]
    weights: RowWeights | None = None
    ties: Ties | None = None
    """Formats 1 and 2 lack it."""

    @property
    def label_columns(self) -> list[str]:
        """Those that only training and scoring read."""
        return [*self.heads, *([self.weights.column] if self.weights else [])]

    def only(self, names: Collection[str]) -> "Layout":
        inputs = {name: codecs for name, codecs in self.inputs.items() if name in names}
        heads = {name: codec for name, codec in self.heads.items() if name in names}
        return Layout(inputs, heads, self.weights if heads else None)

    def blocks(self) -> "Layout":
        """Only the codecs of numbers and categories."""
        inputs = {name: [codec for codec in codecs if codec.block] for name, codecs in self.inputs.items()}
        return Layout({name: codecs for name, codecs in inputs.items() if codecs}, {})

    def codecs(self) -> Iterator[tuple[str, Input]]:
        """Each codec of each input."""
        return ((name, codec) for name, codecs in self.inputs.items() for codec in codecs)

    @property
    def piece_rows(self) -> int:
        share = sum(codec.piece_share() for _, codec in self.codecs())
        return max(16, int(1 / max(share, 1 / PIECE_ROWS)))

    @property
    def scoring_rows(self) -> int:
        return min(codec.scoring_rows() for _, codec in self.codecs())

    def by_length(self, arrays: Arrays, rows: np.ndarray) -> np.ndarray:
        """The rows in an order in which neighbours pad little."""
        if not (padded := list(self._padded(arrays))):
            return rows
        # Padding costs far more in a sequence than in a bag of n-grams.
        offsets = max(reversed(padded), key=lambda own: own[0].batching is not Batching.ANY)[1].offsets
        return rows[np.argsort(offsets[rows + 1] - offsets[rows], kind="stable")]

    def grouped_by(self, arrays: Arrays) -> Ragged | None:
        """The array whose lengths should be alike within a training batch."""
        if any(codec.batching is Batching.MIXED for _, codec in self.codecs()):
            return None
        alike = [ragged for codec, ragged in self._padded(arrays) if codec.batching is Batching.LIKE_LENGTHS]
        return max(alike, key=lambda ragged: len(ragged.values), default=None)

    def _padded(self, arrays: Arrays) -> Iterator[tuple[Input, Ragged]]:
        for name, codec in self.codecs():
            if codec.padded and isinstance(ragged := arrays.get(f"{name}/{codec.padded}"), Ragged):
                yield codec, ragged

    def match(self, table: Table, labels: bool) -> dict[str, str]:
        """The table's names for all the inputs and, with `labels`, for the heads that it has."""
        names = match_columns(
            table, [*self.inputs, *(self.label_columns + (self.ties or Ties()).columns) * labels]
        )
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
        if labels and self.weights and self.weights.column not in names:
            notices.warn(f'{table.name} has no column "{self.weights.column}", so each row counts the same.')
        return names

    def encode(self, piece: Piece) -> Arrays:
        """Arrays named `COLUMN/part`, but for the blocks. A head is encoded if the piece has its column."""
        arrays = self._named(lambda name, codec: codec.encode(piece.cells(name)))
        for name, head in self.heads.items():
            parts = head.encode(piece.cells(name)) if name in piece.names else {}
            arrays |= {f"{name}/{part}": a for part, a in (parts | head.encode_context(piece.cells)).items()}
        if self.weights and self.weights.column in piece.names:
            arrays[WEIGHTS] = self.weights.encode(piece.cells(self.weights.column))
        return arrays

    def probe(self, probe: Probe) -> Dense:
        batch = self._named(lambda name, codec: codec.probe(probe))
        for name, head in self.heads.items():
            batch |= {f"{name}/{part}": array for part, array in head.probe(probe).items()}
        return batch

    def free_axes(self, key: str) -> list[str]:
        name, _, part = key.rpartition("/")
        codecs: list[Codec] = [
            *self.inputs.get(name, []),
            *([self.heads[name]] if name in self.heads else []),
        ]
        return [f"{name}_{axis}" for codec in codecs for axis in codec.free_axes.get(part, [])]

    def _named(self, make: Callable[[str, Input], Mapping[str, Any]]) -> dict[str, Any]:
        parts: dict[str, list[Any]] = {}
        for name, codec in self.codecs():
            for part, array in make(name, codec).items():
                parts.setdefault(codec.block or f"{name}/{part}", []).append(array)
        return {key: own[0] if len(own) == 1 else np.concatenate(own, axis=1) for key, own in parts.items()}

    def collator(self, arrays: Arrays) -> Collate:
        """Makes the batch of any rows of some encoded arrays."""
        owners: dict[str, Codec] = {
            name: codecs[0] for name, codecs in self.inputs.items() if not codecs[0].block
        }
        plan = [(f"{name}/", codec, of_column(arrays, name)) for name, codec in (owners | self.heads).items()]
        plan.append(("", Codec(), {key: array for key, array in arrays.items() if "/" not in key}))
        if WEIGHTS in arrays:
            weights = {"weights": plan[-1][2].pop(WEIGHTS)}
            plan += [(f"{name}/", Codec(), weights) for name in self.heads]
        return lambda rows: {
            prefix + part: array
            for prefix, codec, own in plan
            if own
            for part, array in codec.collate(own, rows).items()
        }

    def features(self, batch: Dense) -> Features:
        """A batch as trees and a linear model see it."""
        rows = len(batch["rows"])
        others = [
            codec.for_members(of_column(batch, name)) for name, codec in self.codecs() if not codec.block
        ]
        vectors = [own for own in others if isinstance(own, np.ndarray)]
        return Features(
            batch.get("numbers", np.empty((rows, 0, 3), np.float32)),
            batch.get("categories", np.empty((rows, 0), np.int32)),
            tuple(codec.size for _, codec in self.codecs() if codec.block == "categories"),  # type: ignore[attr-defined]
            np.concatenate([np.empty((rows, 0), np.float32), *vectors], 1),
            tuple(own for own in others if isinstance(own, Sparse)),
        )

    def to_files(self) -> dict[str, bytes]:
        tables: dict[str, np.ndarray] = {}

        def describe(codec: Any) -> _Stored:
            fields = {field.name: getattr(codec, field.name) for field in dataclasses.fields(codec)}
            keys = {}
            for name in [name for name, value in fields.items() if isinstance(value, np.ndarray)]:
                keys[name] = str(len(tables))
                tables[keys[name]] = np.ascontiguousarray(fields.pop(name))
            return {"kind": codec.kind, "fields": fields, "tables": keys}

        description = {
            "inputs": {name: [describe(codec) for codec in codecs] for name, codecs in self.inputs.items()},
            "heads": {name: describe(codec) for name, codec in self.heads.items()},
        } | ({"weights": dataclasses.asdict(self.weights)} if self.weights else {})
        description |= {"ties": dataclasses.asdict(self.ties)} if self.ties else {}
        text = json.dumps(description, default=np.generic.item)  # a fitted field may be a NumPy scalar
        return {DESCRIPTIONS: text.encode(), TABLES: safetensors.numpy.save(tables)}

    @staticmethod
    def from_files(files: Mapping[str, bytes]) -> "Layout":
        description, tables = json.loads(files[DESCRIPTIONS]), safetensors.numpy.load(files[TABLES])

        def build(entry: _Stored) -> Any:
            return CODECS[entry["kind"]](
                **entry["fields"], **{n: tables[key] for n, key in entry["tables"].items()}
            )

        inputs = {
            name: [build(entry) for entry in entries] for name, entries in description["inputs"].items()
        }
        heads = {name: build(entry) for name, entry in description["heads"].items()}
        weights = RowWeights(**description["weights"]) if "weights" in description else None
        return Layout(inputs, heads, weights, Ties(**description["ties"]) if "ties" in description else None)
