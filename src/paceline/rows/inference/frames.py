"""Converting in-memory rows to a table source, and predictions back to the same kind of frame."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from paceline.data.cells import arrow
from paceline.data.cells.label_types import CATEGORICAL, python_labels
from paceline.data.cells.text import format_cell
from paceline.errors import PacelineError, quote_all

Columns = dict[str, list[Any]]


def as_source(data: Any, inputs: Sequence[str]) -> Any:
    """Convert rows to a source that the readers accept. Bare values become the model's only input column."""
    if isinstance(data, Mapping):
        return [data]
    if _is_pandas(data) and data.ndim == 1:
        if data.index.dtype.kind == "O" and set(inputs) <= set(map(str, data.index)):  # a row of a frame
            return data.to_frame().T.infer_objects()
        return data.to_frame(_require_single_input(inputs, data))
    if _library_name(data) == "polars" and hasattr(data, "to_frame"):
        return data.to_frame(_require_single_input(inputs, data))
    if isinstance(data, pa.Array | pa.ChunkedArray):
        return pa.table({_require_single_input(inputs, data): data})
    is_array = isinstance(data, np.ndarray) and data.ndim > 0
    if (
        is_array
        or isinstance(data, list | tuple)
        or (_library_name(data) == "pandas" and not _is_pandas(data))
    ):
        if any(isinstance(row, Mapping) for row in data[:1]) or not len(data):
            return data if isinstance(data, list | tuple) else list(data)
        return [{_require_single_input(inputs, data): value} for value in data]
    return os.fspath(data) if isinstance(data, os.PathLike) else data


def is_frame(source: Any) -> bool:
    return _is_pandas(source) or _library_name(source) in ("polars", "pyarrow")


def with_columns(frame: Any, columns: Columns, types: dict[str, type], targets: Mapping[str, str]) -> Any:
    """Return a new frame of the same kind, in which the columns take the place of any with their names.

    `targets` names the target of each column of labels. If the frame has that target as a categorical, the
    column gets the same categories, since pandas and Polars compare only those that are alike.
    """
    if _is_pandas(frame):
        import pandas

        def series(name: str) -> Any:
            plain = {bool: "bool", int: "int64", float: "float64"}
            nullable = plain | {bool: "boolean", int: "Int64"}
            dtype = (nullable if None in columns[name] else plain).get(types[name])
            target_dtype: Any = getattr(frame.get(targets[name]), "dtype", None) if name in targets else None
            is_categorical = isinstance(target_dtype, pandas.CategoricalDtype)
            if is_categorical and {*columns[name]} <= {*target_dtype.categories, None}:
                dtype = target_dtype
            elif types[name] is int and max(filter(None, columns[name]), default=0) >= 2**63:
                dtype = "UInt64"
            return pandas.Series(columns[name], frame.index, dtype)

        added = pandas.DataFrame({name: series(name) for name in types}, frame.index)
        kept = frame.loc[:, [name not in types for name in frame.columns]]
        return pandas.concat([kept, added], axis=1)
    table = pa.table({name: _to_arrow(columns[name], kind) for name, kind in types.items()})
    if _library_name(frame) == "polars":
        import polars

        added, schema = polars.DataFrame(table), frame.collect_schema()
        for name, target in targets.items():
            dtype = schema.get(target)
            is_enum = isinstance(dtype, polars.Enum) and {*columns[name]} <= {*dtype.categories, None}
            if types[name] is str and (is_enum or isinstance(dtype, polars.Categorical)):
                added = added.cast({name: dtype})
        return frame.with_columns(added.get_columns())
    kept = pa.table(frame).select([i for i, name in enumerate(frame.schema.names) if name not in types])
    schema = pa.schema([*kept.schema, *table.schema], kept.schema.metadata)
    return pa.Table.from_arrays([*kept.columns, *table.columns], schema=schema)


def restore_values(rows: pa.Table, dtypes: Mapping[str, str]) -> Columns:
    """Return the columns of intervals and periods, which are read as text, as the values that they were."""
    columns = {}
    for name, dtype in dtypes.items():
        if dtype != CATEGORICAL:
            texts = rows[name].drop_null().unique().to_pylist()
            values = dict(zip(texts, python_labels(texts, dtype), strict=True))
            columns[name] = list(map(values.get, rows[name].to_pylist()))
    return columns


def pandas_frame(rows: list[dict[str, Any]], names: Sequence[str]) -> Any:
    """Return a pandas frame of rows that were not given as a frame. If empty, it has the columns `names`."""
    try:
        import pandas
    except ImportError:
        raise PacelineError(
            "as_frame: these rows came as no frame, so they would leave as one of pandas, which is not "
            "installed. Install it, or pass a Polars frame or an Arrow table."
        ) from None
    return pandas.DataFrame(rows) if rows else pandas.DataFrame(columns=list(names))


def _to_arrow(values: list[Any], kind: type) -> pa.Array:
    if kind in (str, bool, int, float, list):
        return arrow.typed(values, kind)
    if kind.__module__.startswith("pandas"):  # other libraries have no intervals or periods
        return arrow.strings([format_cell(value) for value in values])
    return pa.array(values)


def _require_single_input(inputs: Sequence[str], data: Any) -> str:
    """Return the name of the model's only input, or raise an error if it has several."""
    if len(inputs) > 1:
        raise PacelineError(
            f"rows: this {type(data).__name__} holds values without the names of their columns, and the "
            f"model reads {quote_all(inputs, 12)}. Give a frame, or each row as {{column: value}}."
        )
    return inputs[0]


def _library_name(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def _is_pandas(value: Any) -> bool:
    return hasattr(value, "iloc")
