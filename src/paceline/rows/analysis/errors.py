"""Rows whose label and prediction differ, as `evaluate --errors` and `audit` write them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from paceline.data.cells import arrow
from paceline.data.cells.text import as_text, format_cell
from paceline.rows.columns.row_chunk import RowChunk
from paceline.rows.data.dataset import RowDataset
from paceline.rows.data.sampling import concat_mixed_tables
from paceline.rows.scoring.label_issues import LabelIssue


def build_error_table(
    chunk: RowChunk,
    inputs: Iterable[str],
    head: str,
    predicted: Sequence[Any],
    confidence: Sequence[float | None],
) -> pa.Table:
    """Return a table of each row's inputs, location, true label and prediction for one head."""
    columns = {
        "place": arrow.strings([chunk.place(row) for row in range(len(chunk.rows))]),
        "head": arrow.strings([head] * len(chunk.rows)),
        "truth": as_text(chunk.cells(head).array),
        "predicted": arrow.strings([format_cell(label) for label in predicted]),
        "confidence": arrow.typed(list(confidence), float),
    }
    cells = {f"input_{name}" if name in columns else name: chunk.cells(name).array for name in inputs}
    return pa.Table.from_arrays([*cells.values(), *columns.values()], [*cells, *columns])


def build_label_issue_table(dataset: RowDataset, inputs: Sequence[str], issues: list[LabelIssue]) -> pa.Table:
    """Return the training rows with suspected label errors as a table, in the order of `issues`."""
    rows = np.array([issue.row for issue in issues], int)
    heads = np.array([issue.head for issue in issues], object)
    tables, positions = [], []
    for chunk in dataset.chunks("train"):
        in_chunk = (rows >= chunk.start) & (rows < chunk.start + len(chunk.rows))
        for head in dataset.targets:
            selected = np.flatnonzero(in_chunk & (heads == head))
            chunk_issues = [issues[i] for i in selected.tolist()]
            predicted = [issue.predicted for issue in chunk_issues]
            confidence = [issue.confidence for issue in chunk_issues]
            suspects = chunk.only(rows[selected] - chunk.start)
            tables.append(build_error_table(suspects, inputs, head, predicted, confidence))
            positions.append(selected)
    return concat_mixed_tables(tables).take(arrow.from_numpy(np.argsort(np.concatenate(positions))))
