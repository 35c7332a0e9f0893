"""The preprocessor, which holds a model's codecs, encodes rows, collates batches, and saves and loads."""

import dataclasses
import functools
import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypedDict

import numpy as np
import safetensors.numpy

from paceline import notices
from paceline.data.cache import Arrays
from paceline.data.ragged import Ragged
from paceline.data.read import Table, match_columns
from paceline.errors import PacelineError, find_closest, quote_all
from paceline.rows.columns.base import Codec, Dense, Probe, of_column
from paceline.rows.columns.features import Features, Sparse
from paceline.rows.columns.head_base import Head
from paceline.rows.columns.input_base import Batching, Input
from paceline.rows.columns.registry import CODECS
from paceline.rows.columns.roles import GroupAndTime, RowWeights
from paceline.rows.columns.row_chunk import MAX_CHUNK_ROWS, RowChunk

DESCRIPTIONS = "columns.json"
TABLES = "columns.safetensors"
WEIGHTS = "row_weights"


class _StoredCodec(TypedDict):
    kind: str
    fields: dict[str, Any]
    tables: dict[str, str]


@dataclass(frozen=True)
class Preprocessor:
    """The fitted codecs of all of a model's inputs and heads."""

    inputs: dict[str, list[Input]]
    heads: dict[str, Head]
    weights: RowWeights | None = None
    group_and_time: GroupAndTime | None = None
    """The group and time columns. Formats 1 and 2 lack them."""

    @property
    def label_columns(self) -> list[str]:
        """The target and weight columns, which only training and evaluation read."""
        return [*self.heads, *([self.weights.column] if self.weights else [])]

    def only(self, names: Collection[str]) -> "Preprocessor":
        """Return a preprocessor for only the named inputs and heads."""
        inputs = {name: codecs for name, codecs in self.inputs.items() if name in names}
        heads = {name: codec for name, codec in self.heads.items() if name in names}
        return Preprocessor(inputs, heads, self.weights if heads else None)

    def blocks(self) -> "Preprocessor":
        """Return a preprocessor with only the numeric and categorical input codecs."""
        inputs = {name: [codec for codec in codecs if codec.block] for name, codecs in self.inputs.items()}
        return Preprocessor({name: codecs for name, codecs in inputs.items() if codecs}, {})

    def codecs(self) -> Iterator[tuple[str, Input]]:
        """Yield each input codec with its column's name."""
        return ((name, codec) for name, codecs in self.inputs.items() for codec in codecs)

    @property
    def chunk_rows(self) -> int:
        """The number of rows to encode at a time, which bounds memory use."""
        share = sum(codec.chunk_share() for _, codec in self.codecs())
        return max(16, int(1 / max(share, 1 / MAX_CHUNK_ROWS)))

    @property
    def scoring_rows(self) -> int:
        """The largest batch size for inference that suits every input."""
        return min(codec.scoring_rows() for _, codec in self.codecs())

    def by_length(self, arrays: Arrays, rows: np.ndarray) -> np.ndarray:
        """Return the rows sorted by sequence length, so that consecutive rows need little padding."""
        if not (padded := list(self._find_padded_arrays(arrays))):
            return rows
        # Padding costs far more in a sequence than in a bag of n-grams.
        offsets = max(reversed(padded), key=lambda pair: pair[0].batching is not Batching.ANY)[1].offsets
        return rows[np.argsort(offsets[rows + 1] - offsets[rows], kind="stable")]

    def split_batches(
        self, arrays: Arrays, rows: np.ndarray, size: int | None = None
    ) -> Iterator[np.ndarray]:
        """Cut rows into batches for inference, which are smaller where a long row would pad the others."""
        padded = self._find_padded_arrays(arrays)
        limited = [(codec.batch_tokens, ragged) for codec, ragged in padded if codec.batch_tokens]
        size = size or self.scoring_rows
        while len(batch := rows[:size]):
            for limit, ragged in limited:
                longest = np.maximum.accumulate(ragged.offsets[batch + 1] - ragged.offsets[batch])
                batch = batch[: max(1, (longest * np.arange(1, len(batch) + 1) <= limit).sum())]
            yield batch
            rows = rows[len(batch) :]

    def condense(self, outputs: Dense, batch: Dense) -> Dense:
        """Return a model's outputs, with each head's in the form that is kept and decided from."""
        condensed = {key: array for key, array in outputs.items() if key.rpartition("/")[0] not in self.heads}
        for name, head in self.heads.items():
            parts = head.condense(of_column(outputs, name), of_column(batch, name), partial(of_column, batch))
            condensed |= {f"{name}/{part}": array for part, array in parts.items()}
        return condensed

    def bucketing_array(self, arrays: Arrays) -> Ragged | None:
        """Return the ragged array by whose lengths training batches should be bucketed, if any."""
        if any(codec.batching is Batching.MIXED for _, codec in self.codecs()):
            return None
        padded = self._find_padded_arrays(arrays)
        candidates = [ragged for codec, ragged in padded if codec.batching is Batching.LIKE_LENGTHS]
        return max(candidates, key=lambda ragged: len(ragged.values), default=None)

    def _find_padded_arrays(self, arrays: Arrays) -> Iterator[tuple[Input, Ragged]]:
        for name, codec in self.codecs():
            if codec.padded and isinstance(ragged := arrays.get(f"{name}/{codec.padded}"), Ragged):
                yield codec, ragged

    def match(self, table: Table, labels: bool) -> dict[str, str]:
        """Map each input, and with `labels` each target, weight, group and time, to the table's column.

        Raise if an input is absent, or if `labels` is set and no head is present.
        """
        scoring_columns = self.label_columns + (self.group_and_time or GroupAndTime()).columns
        names = match_columns(table, [*self.inputs, *(scoring_columns if labels else [])])
        if absent := [name for name in self.inputs if name not in names]:
            suggestion = find_closest(absent[0], set(table.columns) - set(names.values()))
            hint = f"It has {quote_all(table.columns, limit=12)}. Add it."
            raise PacelineError(
                f"{table.name}: the model reads column {quote_all(absent)}, which is not here. "
                + (f'Is it "{suggestion}"? Rename it.' if suggestion else hint)
            )
        if labels and not any(name in names for name in self.heads):
            raise PacelineError(
                f"{table.name}: there is no column {quote_all(self.heads)}, so nothing can be scored. "
                "Add the labels, or use `paceline predict` on this file."
            )
        if labels and self.weights and self.weights.column not in names:
            notices.warn(f'{table.name} has no column "{self.weights.column}", so each row counts the same.')
        return names

    @property
    def is_table(self) -> bool:
        """Whether every input is a number, a date or a category."""
        return all(codec.block for _, codec in self.codecs())

    def encode(self, chunk: RowChunk) -> Arrays:
        """Encode a chunk as arrays keyed `COLUMN/part`, or by their `block` if columns share them.

        A head's labels are encoded only if the chunk has its column.
        """
        arrays = self._collect_input_arrays(lambda name, codec: codec.encode(chunk.cells(name)))
        for name, head in self.heads.items():
            parts = head.encode(chunk.cells(name)) if name in chunk.names else {}
            parts |= head.encode_context(chunk.cells)
            arrays |= {f"{name}/{part}": array for part, array in parts.items()}
        if self.weights and self.weights.column in chunk.names:
            arrays[WEIGHTS] = self.weights.encode(chunk.cells(self.weights.column))
        return arrays

    def probe(self, probe: Probe) -> Dense:
        """Return a random dummy batch for tracing the network."""
        batch = self._collect_input_arrays(lambda name, codec: codec.probe(probe))
        for name, head in self.heads.items():
            batch |= {f"{name}/{part}": array for part, array in head.probe(probe).items()}
        return batch

    def free_axes(self, key: str) -> list[str]:
        """Return the names of an array's dynamic axes in an exported graph, apart from the batch axis."""
        name, _, part = key.rpartition("/")
        codecs: Sequence[Codec] = [self.heads[name]] if name in self.heads else self.inputs.get(name, [])
        return [f"{name}_{axis}" for codec in codecs for axis in codec.free_axes.get(part, [])]

    def _collect_input_arrays(self, make: Callable[[str, Input], Mapping[str, Any]]) -> dict[str, Any]:
        """Call `make` on each input codec and key its arrays, concatenating those that share a `block`."""
        parts: dict[str, list[Any]] = {}
        for name, codec in self.codecs():
            for part, array in make(name, codec).items():
                parts.setdefault(codec.block or f"{name}/{part}", []).append(array)
        return {key: np.hstack(blocks) if len(blocks) > 1 else blocks[0] for key, blocks in parts.items()}

    def collator(self, arrays: Arrays) -> Callable[[np.ndarray], Dense]:
        """Return a function that makes a batch from any rows of the encoded arrays."""
        inputs = {name: codecs[0] for name, codecs in self.inputs.items() if not codecs[0].block}
        collating: dict[str, Codec] = {**inputs, **self.heads}
        plan = [(f"{name}/", codec, of_column(arrays, name)) for name, codec in collating.items()]
        shared = {key: array for key, array in arrays.items() if "/" not in key and key != WEIGHTS}
        plan.append(("", Codec(), shared))
        if WEIGHTS in arrays:
            plan += [(f"{name}/", Codec(), {"weights": arrays[WEIGHTS]}) for name in self.heads]
        return lambda rows: {
            prefix + part: array
            for prefix, codec, codec_arrays in plan
            if codec_arrays
            for part, array in codec.collate(codec_arrays, rows).items()
        }

    def features(self, batch: Dense) -> Features:
        """Convert a batch to the features that trees and the linear model read."""
        rows = len(batch["rows"])
        matrices = [
            codec.model_features(of_column(batch, name)) for name, codec in self.codecs() if not codec.block
        ]
        vectors = [matrix for matrix in matrices if isinstance(matrix, np.ndarray)]
        return Features(
            batch.get("numbers", np.empty((rows, 0, 3), np.float32)),
            batch.get("categories", np.empty((rows, 0), np.int32)),
            tuple(codec.size for _, codec in self.codecs() if codec.block == "categories"),  # type: ignore[attr-defined]
            np.concatenate([np.empty((rows, 0), np.float32), *vectors], 1),
            tuple(matrix for matrix in matrices if isinstance(matrix, Sparse)),
            self._number_scales,
        )

    @functools.cached_property
    def _number_scales(self) -> np.ndarray:
        scales = [scale for _, codec in self.codecs() for scale in getattr(codec, "scales", ())]
        return np.array([(scale["mean"], scale["spread"]) for scale in scales], float).reshape(-1, 2)

    def to_files(self) -> dict[str, bytes]:
        """Serialise the codecs, with their arrays in a safetensors file and their other fields in JSON."""
        tables: dict[str, np.ndarray] = {}

        def describe(codec: Any) -> _StoredCodec:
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
        description |= {"ties": dataclasses.asdict(self.group_and_time)} if self.group_and_time else {}
        text = json.dumps(description, default=np.generic.item)  # a fitted field may be a NumPy scalar
        return {DESCRIPTIONS: text.encode(), TABLES: safetensors.numpy.save(tables)}

    @staticmethod
    def from_files(files: Mapping[str, bytes]) -> "Preprocessor":
        description, tables = json.loads(files[DESCRIPTIONS]), safetensors.numpy.load(files[TABLES])

        def build(entry: _StoredCodec) -> Any:
            arrays = {name: tables[key] for name, key in entry["tables"].items()}
            return CODECS[entry["kind"]](**entry["fields"], **arrays)

        inputs = {name: list(map(build, entries)) for name, entries in description["inputs"].items()}
        heads = {name: build(entry) for name, entry in description["heads"].items()}
        weights = RowWeights(**description["weights"]) if "weights" in description else None
        group_and_time = GroupAndTime(**description["ties"]) if "ties" in description else None
        return Preprocessor(inputs, heads, weights, group_and_time)
