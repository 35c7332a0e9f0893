"""The conversion of scikit-learn's `X` to a table with typed columns."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse
from sklearn.utils.validation import validate_data

from paceline.config.user_config import Values
from paceline.data.cells import arrow
from paceline.data.cells.text import format_cell
from paceline.data.read.frames import open_frame

MAX_SEPARATE_COLUMNS = 400
"""More numeric columns than this, such as pixels or embeddings, are read as one vector."""
MAX_DENSE_CELLS = 200_000_000


@dataclass(frozen=True)
class InputSchema:
    """The mapping from the columns of `X`, matched by position as in scikit-learn, to the model's inputs."""

    names: list[str]
    inputs: Values
    """This is the config's `inputs` section."""
    is_text: bool = False

    @staticmethod
    def fit(columns: pa.Table, is_text: bool) -> "InputSchema":
        """Choose the inputs: one text, one vector for a wide numeric table, or else one for each column."""
        is_numeric = {f.name: arrow.is_number(f.type) or pa.types.is_boolean(f.type) for f in columns.schema}
        kinds = {name: {"type": "number"} if numeric else {} for name, numeric in is_numeric.items()}
        if is_text:
            return InputSchema(["text"], {"text": {"type": "text"}}, is_text=True)
        if len(kinds) > MAX_SEPARATE_COLUMNS and all(kinds.values()):
            return InputSchema([], {"x": {"type": "vector"}})
        return InputSchema(list(kinds), kinds)

    def table(self, columns: pa.Table) -> pa.Table:
        """Return `columns` under the inputs' names, or packed into the single vector input."""
        if self.names:
            return columns.rename_columns(self.names)
        matrix = np.stack([column.cast(pa.float32(), safe=False).to_numpy() for column in columns.columns], 1)
        return pa.table({"x": pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])})


def is_texts(X: Any, if_empty: bool = False) -> bool:
    """Return whether `X` is a list, Series or 1-D array of strings, or `if_empty` if all are missing."""
    if not isinstance(X, list | tuple) and len(getattr(X, "shape", ())) != 1:
        return False
    return next((isinstance(item, str) for item in X if not _is_missing(item)), if_empty and len(X) > 0)


def validate_to_table(estimator: Any, X: Any, reset: bool, had_texts: bool = False) -> pa.Table:
    """Validate `X` with scikit-learn's checks, and return it as an Arrow table.

    With `reset`, the columns are recorded on the estimator. Otherwise they are compared with that record.
    """
    if is_texts(X, had_texts):
        texts = [None if _is_missing(text) else str(text) for text in X]
        validate_data(estimator, np.empty((len(texts), 1)), reset=reset, skip_check_array=True)
        return pa.table({"x0": arrow.strings(texts)})
    if hasattr(X, "columns") and all(X.shape):
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        frame = X.reset_index(drop=True) if hasattr(X, "iloc") else X
        part = open_frame(frame)
        table = pa.concat_tables((chunk.rows for chunk in part.read()), promote_options="permissive")
        # The table is read once more, and its categories must still be known as such.
        columns = dict(zip(table.column_names, table.columns, strict=True))
        return pa.table(columns | {n: columns[n].dictionary_encode() for n in columns if n in part.dtypes})
    is_mixed = isinstance(X, list) and any(
        isinstance(cell, str) for row in X if isinstance(row, list | tuple) for cell in row
    )
    options = {"accept_sparse": "csr", "ensure_all_finite": "allow-nan"}
    array = validate_data(estimator, X, reset=reset, dtype=object if is_mixed else None, **options)
    if sparse.issparse(array):
        if array.shape[0] * array.shape[1] > MAX_DENSE_CELLS:
            raise ValueError(
                f"X is a sparse matrix of shape {array.shape}, which is too large to make dense. Pass the "
                "texts or categories themselves, and leave out the step that encodes them."
            )
        array = array.toarray()
    return pa.table({f"x{i}": _to_arrow_column(values) for i, values in enumerate(array.T)})


def _to_arrow_column(values: np.ndarray) -> pa.Array:
    """Convert a column to Arrow. Strings stay strings, so that "3.10" does not depend on the other rows."""
    if values.dtype.kind in "mM":
        return pa.array(values.astype(f"{values.dtype.kind}8[us]"), from_pandas=True)
    if values.dtype.kind in "biuf":
        return pa.array(values.astype(np.float64), from_pandas=True)
    cells = [None if _is_missing(value) else value for value in values.tolist()]
    cells = [cell.item() if isinstance(cell, np.number | np.bool_) else cell for cell in cells]
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {bool}:
        return arrow.typed(cells, bool)
    if bool not in kinds and all(issubclass(kind, numbers.Real) for kind in kinds):
        is_exact = kinds == {int} and all(abs(cell or 0) < 2**63 for cell in cells)
        return arrow.typed(cells, int if is_exact else float)
    return arrow.strings([format_cell(cell) for cell in cells])


def _is_missing(value: Any) -> bool:
    is_nan = isinstance(value, float | np.floating) and value != value
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")
