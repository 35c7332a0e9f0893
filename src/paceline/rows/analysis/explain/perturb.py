"""Perturbing a batch by replacing one input's values, and predicting on the results."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from paceline.data.cells import arrow
from paceline.rows.columns.base import Dense, Predictor
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.columns.row_chunk import Cells, ReadContext
from paceline.rows.scoring.evaluator import PredictedBatch

CELLS_AT_ONCE = 1 << 17
"""This caps rows times inputs in one call of the model, which bounds the memory that a wide table takes."""


def take_rows(arrays: Dense, rows: np.ndarray | slice) -> Dense:
    """Return some rows of each array."""
    return {key: array[rows] for key, array in arrays.items()}


class Perturber:
    """A tool that replaces inputs in encoded batches, knowing which array columns depend on each input."""

    def __init__(self, preprocessor: Preprocessor) -> None:
        self._preprocessor = preprocessor
        self.places: dict[str, dict[str, list[int]]] = {name: {} for name in preprocessor.inputs}
        """For each input, the columns of each block that depend on it."""
        self.leading: dict[str, tuple[str, int]] = {}
        """For each input that is all in blocks, the block and the column that stand best for its value."""
        filled: dict[str, int] = {}
        for name, codec in preprocessor.codecs():
            if block := codec.block:
                start = filled.get(block, 0)
                filled[block] = start + codec.block_width()
                for reader in (name, *codec.neighbours()):
                    self.places[reader].setdefault(block, []).extend(range(start, filled[block]))
                if codec is preprocessor.inputs[name][0]:
                    self.leading[name] = block, start

    def ordering_keys(self, name: str, batch: Dense) -> np.ndarray:
        """Return each row's sort key: a category's id, or a number's rank, which is above 1 if missing."""
        block, column = self.leading[name]
        values = batch[block][:, column]
        return values if values.ndim == 1 else values[:, 0] + 2 * values[:, 2]

    def replace_input(self, batch: Dense, name: str, donors: Dense) -> Dense:
        """Return the batch with one input taken from `donors`, which has as many rows, or just one."""
        # Two texts that are read as a pair can only be swapped together.
        paired = [
            other
            for other, codec in self._preprocessor.codecs()
            if not codec.block and name in codec.neighbours()
        ]
        changed = {key: array for key, array in donors.items() if key.rpartition("/")[0] in (name, *paired)}
        for block, columns in self.places[name].items():
            changed[block] = batch[block].copy()
            changed[block][:, columns] = donors[block][:, columns]
        return batch | changed

    def make_masked_replacer(self, names: list[str]) -> Callable[[Dense, np.ndarray, Dense], Dense]:
        """Return a function like `replace_input`, whose [rows or 1, names] mask chooses the inputs."""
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
                changed_rows = rows if len(chosen) > 1 else slice(None)
                changed[block][changed_rows, columns[at]] = donor[block][0, columns[at]]
            return batch | changed

        return swapped

    def replace_texts(self, batch: Dense, name: str, texts: list[str | None], reading: ReadContext) -> Dense:
        """Return the batch with new texts encoded for an input that is in no block."""
        cells = Cells(name, arrow.strings(texts), reading)
        codecs = [codec for codec in self._preprocessor.inputs[name] if not codec.block]
        arrays = {part: array for codec in codecs for part, array in codec.encode(cells).items()}
        collated = codecs[0].collate(arrays, np.arange(len(texts)))
        return batch | {f"{name}/{part}": array for part, array in collated.items()}

    def predicted(self, predictor: Predictor, batches: Iterable[Dense]) -> Iterator[PredictedBatch]:
        """Yield each batch's outputs. Batches of one shape are joined, since each call has a fixed cost."""
        max_rows = min(2 * self._preprocessor.scoring_rows, CELLS_AT_ONCE // len(self.places))
        for shapes, same_shape in itertools.groupby(
            batches, lambda variant: [array.shape for array in variant.values()]
        ):
            rows = shapes[0][0]
            while group := list(itertools.islice(same_shape, max(1, max_rows // rows))):
                outputs = predictor(
                    {key: np.concatenate([variant[key] for variant in group]) for key in group[0]}
                )
                for i, batch in enumerate(group):
                    yield PredictedBatch(batch, take_rows(outputs, slice(i * rows, (i + 1) * rows)))
