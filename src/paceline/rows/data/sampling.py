"""Sampling training rows from all over a file, to fit codecs and choose defaults before encoding."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from paceline.config.schema import Config
from paceline.data.cells import arrow
from paceline.data.cells.text import as_text
from paceline.errors import PacelineError
from paceline.rows.columns.base import ColumnSample
from paceline.rows.columns.roles import RowWeights
from paceline.rows.columns.row_chunk import RowChunk
from paceline.rows.data.dataset import RowDataset

SAMPLE_ROWS = 200_000
SAMPLE_BYTES = 40 << 20


def fit_row_weights(config: Config, column_sample: Callable[[str], ColumnSample]) -> RowWeights | None:
    """Fit the sample weights, or return None if there is no weight column."""
    if not config.data.weight:
        return None
    column = column_sample(config.data.weight)
    return RowWeights.fit(column.cells, column.profile)


def sample_columns(
    dataset: RowDataset, config: Config, held_out: np.ndarray | None
) -> Callable[[str], ColumnSample]:
    """Sample the training rows, and return a function that gives the data to fit a column's codec on."""
    names = list(dict.fromkeys(filter(None, [*config.inputs, *config.heads, config.data.weight])))
    sample, profile = sample_rows(dataset, names, held_out), dataset.profile

    def column_sample(name: str) -> ColumnSample:
        return ColumnSample(sample.cells(name), profile.columns[name], profile.rows, column_sample)

    return column_sample


def sample_rows(dataset: RowDataset, names: list[str], held_out: np.ndarray | None = None) -> RowChunk:
    """Return some columns of the training rows that are not held out, subsampled if they are very many."""
    rows = dataset.profile.rows
    stride, parts = 0, []
    for chunk in dataset.chunks("train"):
        selected = chunk.rows.select(names)
        stride = stride or int(
            np.ceil(max(rows / SAMPLE_ROWS, rows * selected.nbytes / len(selected) / SAMPLE_BYTES))
        )
        indices = np.arange(chunk.start, chunk.start + len(selected))
        # The indices are hashed, since a plain stride could fall in step with a pattern in the file.
        keep = (indices * 0x9E3779B1 >> 12) % stride == 0
        if held_out is not None:
            keep &= ~held_out[indices]
        parts.append(selected.filter(arrow.from_numpy(keep)))
    if not sum(map(len, parts)):
        name = dataset.tables["train"].name
        raise PacelineError(f"{name}: no row is left for training. Give more rows, or set data.valid=0.")
    return RowChunk(concat_mixed_tables(parts), {name: name for name in names}, chunk.reading, str, {})


def concat_mixed_tables(parts: list[pa.Table]) -> pa.Table:
    """Concatenate tables, first casting each column to a common type.

    Chunks of a typed file may differ in a column's type, as when it holds only whole numbers in one.
    """
    for i, name in enumerate(parts[0].column_names):
        kinds = {part.schema.field(i).type for part in parts}
        if len(kinds) > 1:
            complex_type = next(filter(_is_complex, kinds), None)
            parts = [part.set_column(i, name, _cast_column(part.column(i), complex_type)) for part in parts]
    return pa.concat_tables(parts)


def _is_complex(kind: pa.DataType) -> bool:
    return pa.types.is_nested(kind) or arrow.is_bytes(kind) or arrow.is_tensor(kind)


def _cast_column(column: pa.ChunkedArray, complex_type: pa.DataType | None) -> pa.Array:
    """Return a column as text or, given a complex type, as nulls unless it already has that type."""
    if complex_type is None:
        return as_text(arrow.contiguous(column))
    return column if column.type == complex_type else pa.nulls(len(column), complex_type)
