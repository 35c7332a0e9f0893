"""The row of totals that people put under a table, which is not an example."""

import re
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow.compute as pc

from paceline import notices
from paceline.data.cells import arrow
from paceline.data.read.csv.header import is_value
from paceline.data.read.table import Chunk

_TOTAL = re.compile(r"(?i)\s*((grand )?totals?|sum|summe|gesamt|totale|totaal|итого|合计|总计|合計):?\s*")


def without_totals(read: Callable[[], Iterator[Chunk]]) -> Callable[[], Iterator[Chunk]]:
    """The same chunks of text cells, less a last row of totals."""
    told = False

    def chunks() -> Iterator[Chunk]:
        nonlocal told
        last = None
        for chunk in filter(len, read()):
            if last:
                yield last
            last = chunk
        if last and _ends_in_totals(last):
            if not told:
                notices.warn(f"{last.place(len(last) - 1)}: this last row holds totals, so it was left out.")
            told = True
            last = last.only(np.arange(len(last)) < len(last) - 1)
        if last:
            yield last

    return chunks


def _ends_in_totals(chunk: Chunk) -> bool:
    filled = [
        (column, cell) for column in chunk.rows.columns if (cell := column[-1].as_py()) and cell.strip()
    ]
    if (
        len(filled) < 2
        or not _TOTAL.fullmatch(filled[0][1])
        or not all(is_value(cell) for _, cell in filled[1:])
    ):
        return False
    column, word = filled[0]
    # In a table of two columns, "Total,1" could be a text and its label. But a label would recur.
    others = filled[1][0]
    alone = pc.index(column, arrow.string(word)).as_py() == len(chunk) - 1
    return alone and (
        len(filled) < chunk.rows.num_columns
        or pc.index(others, arrow.string(filled[1][1])).as_py() == len(chunk) - 1
    )
