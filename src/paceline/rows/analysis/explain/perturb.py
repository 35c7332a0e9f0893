"""Batches in which one input holds other values, and what a model decides on them."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from paceline.data.cells import arrow
from paceline.rows.columns.base import Dense, Predictor
from paceline.rows.columns.preprocessor import Layout
from paceline.rows.columns.row_chunk import Cells, Reading
from paceline.rows.scoring.evaluator import Predicted

CELLS_AT_ONCE = 1 << 17
"""Rows times inputs in one call of the model, which bounds the memory that a wide table takes."""


def taken(arrays: Dense, rows: np.ndarray | slice) -> Dense:
    return {key: array[rows] for key, array in arrays.items()}


class Swaps:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.places: dict[str, dict[str, list[int]]] = {name: {} for name in layout.inputs}
        """For each input, the columns of each block that depend on it."""
        self.leading: dict[str, tuple[str, int]] = {}
        """For each input that is all in blocks, the block and the column that stand best for its value."""
        filled: dict[str, int] = {}
        for name, codec in layout.codecs():
            if block := codec.block:
                start = filled.get(block, 0)
                filled[block] = start + codec.block_width()
                for reader in (name, *codec.neighbours()):
                    self.places[reader].setdefault(block, []).extend(range(start, filled[block]))
                if codec is layout.inputs[name][0]:
                    self.leading[name] = block, start

    def order_of(self, name: str, batch: Dense) -> np.ndarray:
        """A key for each row: a category's id, or a number's rank, which is above 1 where it is missing."""
        block, column = self.leading[name]
        own = batch[block][:, column]
        return own if own.ndim == 1 else own[:, 0] + 2 * own[:, 2]

    def given(self, batch: Dense, name: str, donors: Dense) -> Dense:
        """With one input from `donors`, which has as many rows, or one for them all."""
        # Two texts that are read as a pair can only be swapped together.
        paired = [
            own for own, codec in self._layout.codecs() if not codec.block and name in codec.neighbours()
        ]
        changed = {key: array for key, array in donors.items() if key.rpartition("/")[0] in (name, *paired)}
        for block, columns in self.places[name].items():
            changed[block] = batch[block].copy()
            changed[block][:, columns] = donors[block][:, columns]
        return batch | changed

    def of_chosen(self, names: list[str]) -> Callable[[Dense, np.ndarray, Dense], Dense]:
        """Return a function like `given`, whose mask of [rows or 1, names] chooses the inputs to swap."""
        pairs: dict[str, list[tuple[int, int]]] = {}
        for number, name in enumerate(names):
            for block, columns in self.places[name].items():
                pairs.setdefault(block, []).extend((number, column) for column in columns)
        places = {block: np.array(listed).T for block, listed in pairs.items()}

        def swapped(batch: Dense, chosen: np.ndarray, donor: Dense) -> Dense:
            changed = {}
            for block, (inputs, columns) in places.items():
                rows, at = np.nonzero(chosen[:, inputs])
                changed[block] = batch[block].copy()
                changed[block][rows if len(chosen) > 1 else slice(None), columns[at]] = donor[block][
                    0, columns[at]
                ]
            return batch | changed

        return swapped

    def rewritten(self, batch: Dense, name: str, texts: list[str | None], reading: Reading) -> Dense:
        """With other cells for an input that is in no block."""
        cells = Cells(name, arrow.strings(texts), reading)
        codecs = [codec for codec in self._layout.inputs[name] if not codec.block]
        arrays = {part: array for codec in codecs for part, array in codec.encode(cells).items()}
        own = codecs[0].collate(arrays, np.arange(len(texts)))
        return batch | {f"{name}/{part}": array for part, array in own.items()}

    def predicted(self, predictor: Predictor, batches: Iterable[Dense]) -> Iterator[Predicted]:
        """Small batches of one shape go through the model together, since a call has a cost of its own."""
        most_rows = min(2 * self._layout.scoring_rows, CELLS_AT_ONCE // len(self.places))
        for shapes, alike in itertools.groupby(batches, lambda own: [array.shape for array in own.values()]):
            rows = shapes[0][0]
            while some := list(itertools.islice(alike, max(1, most_rows // rows))):
                outputs = predictor({key: np.concatenate([own[key] for own in some]) for key in some[0]})
                for i, batch in enumerate(some):
                    yield Predicted(batch, taken(outputs, slice(i * rows, (i + 1) * rows)))
