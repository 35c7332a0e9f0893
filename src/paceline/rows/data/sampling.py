"""Training rows from all over a file, for what is fitted or chosen before they are all encoded."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from paceline.config.schema import Config
from paceline.data.cells import arrow
from paceline.data.cells.text import as_text
from paceline.errors import PacelineError
from paceline.rows.columns.base import Observed
from paceline.rows.columns.roles import RowWeights
from paceline.rows.columns.row_chunk import Piece
from paceline.rows.data.dataset import RowDataset

SAMPLE_ROWS = 200_000
SAMPLE_BYTES = 40 << 20


def columns_of(config: Config) -> list[str]:
    """Those that are encoded."""
    return list(dict.fromkeys(filter(None, [*config.inputs, *config.heads, config.data.weight])))


def row_weights(config: Config, seen: Callable[[str], Observed]) -> RowWeights | None:
    return (
        RowWeights.fit(own.cells, own.profile)
        if config.data.weight and (own := seen(config.data.weight))
        else None
    )


def observer(dataset: RowDataset, names: list[str], held: np.ndarray | None) -> Callable[[str], Observed]:
    """What the codecs of each of some columns are fitted on."""
    sample, profile = sample_rows(dataset, names, held), dataset.profile

    def seen(name: str) -> Observed:
        return Observed(sample.cells(name), profile.columns[name], profile.rows, seen)

    return seen


def sample_rows(dataset: RowDataset, names: list[str], held: np.ndarray | None = None) -> Piece:
    """All the rows but those that are held out, unless they are very many."""
    rows = dataset.profile.rows
    stride, position, parts = 0, 0, []
    for piece in dataset.pieces("train"):
        own = piece.rows.select(names)
        stride = stride or int(np.ceil(max(rows / SAMPLE_ROWS, rows * own.nbytes / len(own) / SAMPLE_BYTES)))
        numbers = np.arange(position, position + len(own))
        # Scrambled, since a plain stride could fall in step with a pattern in the file.
        keep = (numbers * 0x9E3779B1 >> 12) % stride == 0
        parts.append(own.filter(arrow.from_numpy(keep if held is None else keep & ~held[numbers])))
        position += len(own)
    if not sum(map(len, parts)):
        name = dataset.tables["train"].name
        raise PacelineError(f"{name}: no row is left for training. Give more rows, or set data.valid=0.")
    return Piece(joined_tables(parts), {name: name for name in names}, piece.reading, str, {})


def joined_tables(parts: list[pa.Table]) -> pa.Table:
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
    return pa.concat_tables(parts)
