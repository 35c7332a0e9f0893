"""Rows whose label and prediction differ, as `evaluate --errors` and `audit` write them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from paceline.data.cells import arrow
from paceline.data.cells.text import as_text, spell
from paceline.rows.columns.row_chunk import Piece
from paceline.rows.data.dataset import RowDataset
from paceline.rows.data.sampling import joined_tables
from paceline.rows.scoring.label_issues import Doubt


def mistakes(
    piece: Piece,
    inputs: Iterable[str],
    head: str,
    predicted: Sequence[Any],
    confidence: Sequence[float | None],
) -> pa.Table:
    columns = {
        "place": arrow.strings([piece.place(row) for row in range(len(piece.rows))]),
        "head": arrow.strings([head] * len(piece.rows)),
        "truth": as_text(piece.cells(head).array),
        "predicted": arrow.strings([spell(label) for label in predicted]),
        "confidence": arrow.typed(list(confidence), float),
    }
    cells = {f"input_{name}" if name in columns else name: piece.cells(name).array for name in inputs}
    return pa.Table.from_arrays([*cells.values(), *columns.values()], [*cells, *columns])


def doubted_rows(dataset: RowDataset, inputs: Sequence[str], doubts: list[Doubt]) -> pa.Table:
    """In the order of `doubts`."""
    rows, heads = np.array([own.row for own in doubts], int), np.array([own.head for own in doubts], object)
    tables, places = [], []
    for piece in dataset.pieces("train"):
        for head in dataset.targets:
            at = np.flatnonzero(
                (heads == head) & (rows >= piece.start) & (rows < piece.start + len(piece.rows))
            )
            own = [doubts[i] for i in at.tolist()]
            predicted, confidence = [doubt.predicted for doubt in own], [doubt.confidence for doubt in own]
            tables.append(mistakes(piece.only(rows[at] - piece.start), inputs, head, predicted, confidence))
            places.append(at)
    return joined_tables(tables).take(arrow.from_numpy(np.argsort(np.concatenate(places))))
