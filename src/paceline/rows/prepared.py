"""A run's tables, from their files to fitted codecs and cached arrays."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from paceline.config.schema import Config
from paceline.data.cache import cached, key_of
from paceline.data.cells import arrow
from paceline.data.cells.hashing import hash_rows
from paceline.data.cells.labels import label_key
from paceline.data.cells.text import as_text
from paceline.errors import PacelineError
from paceline.rows import splits
from paceline.rows.column import Codec
from paceline.rows.dataset import Sources
from paceline.rows.encoded import Encoded, encode_table
from paceline.rows.kinds import fit_head, fit_input
from paceline.rows.layout import Layout, Piece

SAMPLE_ROWS = 200_000
SAMPLE_BYTES = 40 << 20
SAMPLE_PICTURES = 256


@dataclass(frozen=True)
class Split:
    encoded: Encoded
    rows: np.ndarray
    table: str
    """The split whose file holds the rows."""


class RowData:
    def __init__(self, config: Config, sources: Sources) -> None:
        self._config, self._sources = config, sources
        self._names = {name: name for name in (*config.inputs, *config.heads)}

    def fit(self, given: Mapping[str, list[Codec]]) -> Layout:
        """Codecs from training rows alone. Inputs that are `given` keep theirs."""
        config, profile, sample = self._config, self._sources.profile, self._sample()
        few = sample.spread(SAMPLE_PICTURES)
        inputs = {
            name: given.get(name)
            or fit_input(
                settings, (few if settings.type == "image" else sample).cells(name), profile.columns[name]
            )
            for name, settings in config.inputs.items()
        }
        heads = {
            name: fit_head(settings, sample.cells(name), profile.columns[name], profile.rows)
            for name, settings in config.heads.items()
        }
        return Layout(inputs, heads)

    def encode(self, layout: Layout) -> dict[str, Split]:
        data, found = self._config.data, {}
        pictures = [name for name, settings in self._config.inputs.items() if settings.type == "image"]
        for split, table in self._sources.tables.items():
            layout.match(table, labels=True)
            contents: dict[str | None, str] = {
                None: table.fingerprint(),
                **{n: self._sources.picture_hash(split, n) for n in pictures},
            }
            may_skip = split != "test" or self._sources.stated.get("data", "max_bad_rows")
            encoded = encode_table(table, layout, data, contents, data.max_bad_rows if may_skip else 0.0)
            held = self._held_out if split == "train" else None
            found[split] = Split(
                encoded, _numbers(encoded.usable if held is None else encoded.usable & ~held), split
            )
            if held is not None:
                found["valid"] = Split(encoded, _numbers(encoded.usable & held), split)
        for split, part in found.items():
            if not len(part.rows):
                name = self._sources.tables[part.table].name
                raise PacelineError(
                    f"{name}: no row is left for data.{split}. Give more rows, or set data.valid=0."
                )
        return found

    @functools.cached_property
    def _held_out(self) -> np.ndarray | None:
        config, table = self._config, self._sources.tables["train"]
        if not config.data.valid or isinstance(config.data.valid, str):
            return None
        share, seed = config.data.valid, config.train.seed
        classes = [name for name, head in config.heads.items() if head.type == "category"]

        def split() -> Iterator[dict[str, np.ndarray]]:
            profile = self._sources.profile
            hashes = (hash_rows(chunk, list(config.inputs)) for chunk in table.chunks())
            if profile.rows > splits.STRATIFIED_UP_TO:
                yield from ({"held": splits.hold_out_by_hash(part, share, seed)} for part in hashes)
                return
            finest = max(classes, key=lambda name: len(profile.columns[name].values), default=None)
            strata = self._strata(finest) if finest else np.zeros(profile.rows, np.int64)
            yield {"held": splits.hold_out(np.concatenate(list(hashes)), strata, share, seed)}

        settings = config.data.model_dump(include={"read", "missing", "merge_labels"})
        key = key_of("split", table.fingerprint(), settings, list(config.inputs), classes, share, seed)
        return np.asarray(cached(key, split)["held"])

    def _strata(self, head: str) -> np.ndarray:
        numbers: dict[str, int] = {}
        parts = []
        for piece in self._sources.pieces("train"):
            texts, which = piece.cells(head).distinct()
            keys = [label_key(text or "", self._config.data.merge_labels) for text in texts]
            parts.append(np.array([numbers.setdefault(key, len(numbers)) for key in keys])[which])
        return np.concatenate(parts)

    def _sample(self) -> Piece:
        """Training rows from all over the file: all of them, unless they are very many."""
        rows, held = self._sources.profile.rows, self._held_out
        stride, position, parts = 0, 0, []
        for piece in self._sources.pieces("train"):
            own = piece.rows.select(list(self._names))
            stride = stride or int(
                np.ceil(max(rows / SAMPLE_ROWS, rows * own.nbytes / len(own) / SAMPLE_BYTES))
            )
            numbers = np.arange(position, position + len(own))
            # Scrambled, since a plain stride could fall in step with a pattern in the file.
            keep = (numbers * 0x9E3779B1 >> 12) % stride == 0
            parts.append(own.filter(arrow.from_numpy(keep if held is None else keep & ~held[numbers])))
            position += len(own)
        if not sum(map(len, parts)):
            name = self._sources.tables["train"].name
            raise PacelineError(f"{name}: no row is left for training. Give more rows, or set data.valid=0.")
        return Piece(pa.concat_tables(_alike(parts)), self._names, piece.reading, str, {})


def _numbers(mask: np.ndarray) -> np.ndarray:
    return np.arange(len(mask), dtype=np.int32 if len(mask) < 1 << 31 else np.int64)[mask]


def _alike(parts: list[pa.Table]) -> list[pa.Table]:
    """Chunks of a typed file may differ in a column's type, as when it holds only whole numbers in one."""
    for i, name in enumerate(parts[0].column_names):
        kinds = {part.schema.field(i).type for part in parts} - {pa.null()}
        rich = [
            kind
            for kind in kinds
            if pa.types.is_nested(kind) or arrow.is_bytes(kind) or arrow.is_tensor(kind)
        ]
        if len({part.schema.field(i).type for part in parts}) > 1:

            def convert(column: pa.ChunkedArray, rich: list[pa.DataType] = rich) -> pa.Array:
                if not rich:
                    return as_text(arrow.contiguous(column))
                return column if column.type == rich[0] else pa.nulls(len(column), rich[0])

            parts = [part.set_column(i, name, convert(part.column(i))) for part in parts]
    return parts
