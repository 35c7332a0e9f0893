"""A trained model of rows: its codecs, a predictor and a calibration."""

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from paceline.config.blend import NETWORK
from paceline.config.inputs import reads_features
from paceline.data.cache import Arrays
from paceline.data.read import Table, open_table
from paceline.errors import PacelineError
from paceline.rows.columns.base import Asked, Decision, Dense, Predictor
from paceline.rows.columns.imputation import Imputer
from paceline.rows.columns.preprocessor import Layout
from paceline.rows.columns.row_chunk import Piece, Reading, pieces
from paceline.rows.data.encoded import Remarks
from paceline.rows.ensemble import blend
from paceline.rows.inference.extra_columns import extras
from paceline.rows.scoring.evaluator import Judged, Predicted, Scoreboard, score
from paceline.rows.scoring.postprocess import Calibration, Decider
from paceline.run.saved import SavedModel

EncodedPiece = tuple[Piece, Arrays, np.ndarray]
"""With the numbers of its usable rows."""


class TrainedRows:
    def __init__(self, saved: SavedModel, open_network: Callable[[Layout], Predictor]) -> None:
        self.saved, self.layout, self.config = saved, Layout.from_files(saved.files), saved.config()
        calibration = Calibration.from_json(saved.fitted)
        for name, head in self.layout.heads.items():
            head.check(name, self.config.heads[name], bool(calibration.of(name).counts))
        self.decider = Decider(self.layout, self.config.heads, calibration)
        self.decider.warn_of_shortfalls()
        parts = ((name, codec.reason_parts(self.config.inputs[name])) for name, codec in self.layout.codecs())
        self.attending = {name: own for name, own in parts if own}
        """The inputs whose encoders explain themselves, each with the columns that it gives."""
        is_needed = self.attending or any(NETWORK in calibration.mix_of(name) for name in self.layout.heads)
        is_needed = is_needed or reads_features(self.config.inputs)
        self._open_network, self.network = open_network, functools.cache(lambda: open_network(self.layout))
        network = self.network() if is_needed else None
        self.imputer, members = Imputer.from_files(self.layout, saved.files), blend.from_files(saved.files)
        self.predictor: Predictor = blend.Blend(network, members, self.layout, self.imputer)
        self._extras = functools.lru_cache(8)(functools.partial(extras, self))

    def __reduce__(self) -> tuple[Any, ...]:
        return TrainedRows, (self.saved, self._open_network)

    def open(self, source: Any, keep_bad_rows: bool = False) -> Table:
        data, names = self.config.data, [*self.layout.inputs, *self.layout.heads]
        source = os.fspath(source) if isinstance(source, os.PathLike) else source
        allowed = 0.0 if keep_bad_rows else data.max_bad_rows
        return open_table(
            source, data.read, expected=names, max_bad_rows=allowed, keep_bad_rows=keep_bad_rows
        )

    def labelled(self, table: Table) -> Iterator[EncodedPiece]:
        remarks, allowed = Remarks(), self.config.data.max_bad_rows
        for encoded in self._encoded(table, remarks, labels=True):
            if not allowed:
                remarks.require_usable(table.name, 0)
            yield encoded
        if not remarks.rows:
            raise PacelineError(f"{table.name}: there are no rows here. Give a file that has some.")
        remarks.require_usable(table.name, allowed)
        remarks.report(table.name, self.layout)

    def score(
        self, table: Table, batch_size: int | None = None, observe: Callable[[Judged], None] | None = None
    ) -> Scoreboard:
        if batch_size is not None and batch_size < 1:
            raise PacelineError(f"The batch size is {batch_size}, but it should be 1 or more.")
        batches = (own for encoded in self.labelled(table) for own in self._predicted(*encoded, batch_size))
        return score(self.decider, batches, observe)

    def predictions(
        self, table: Table, asked: Asked, opens_files: bool = True
    ) -> Iterator[tuple[Piece, dict[str, list[Any]]]]:
        """The added columns for each piece of a table. They are empty in its unusable rows."""
        remarks, names = Remarks(), self.added_columns(asked)
        for piece, arrays, usable in self._encoded(table, remarks, labels=False, opens_files=opens_files):
            columns = {name: np.full(len(piece.rows), None, object) for name in names}
            for predicted in self._predicted(piece, arrays, usable):
                rows, decisions = (
                    predicted.batch["rows"],
                    self.decider.decide(predicted.outputs, predicted.batch),
                )
                added = self.spelled(decisions, asked)
                for extra in self._extras(asked):
                    added |= extra.columns(piece.only(rows), predicted, decisions)
                for name, values in added.items():
                    columns[name][rows] = values
            yield piece, {name: values.tolist() for name, values in columns.items()}
        remarks.report(table.name, self.layout, "left without a prediction")

    def gathered(self, table: Table, measure: Callable[[Dense], Dense]) -> Dense:
        """What `measure` gives for each batch, joined in the table's order. An unusable row is all NaN."""
        remarks, rows = Remarks(), []
        parts: list[Dense] = []
        for piece, arrays, usable in self._encoded(table, remarks, labels=False):
            for batch in self._batches(arrays, usable):
                rows.append(piece.start + batch["rows"])
                parts.append(measure(batch))
        if not parts:
            remarks.require_usable(table.name, 0)
            raise PacelineError(f"{table.name}: there are no rows here. Give at least one.")
        remarks.report(table.name, self.layout, "left as NaN")
        whole = {
            name: np.full((remarks.rows, own.shape[1]), np.nan, own.dtype) for name, own in parts[0].items()
        }
        for at, part in zip(rows, parts, strict=True):
            for name, values in part.items():
                whole[name][at] = values
        return whole

    def added_columns(self, asked: Asked) -> dict[str, type]:
        """The name and type of each column that predicting adds."""
        heads = self.layout.heads.items()
        columns = {
            f"{name}_{part}": kind
            for name, codec in heads
            for part, kind in codec.column_types(asked).items()
        }
        return columns | {name: kind for extra in self._extras(asked) for name, kind in extra.types().items()}

    def spelled(self, decisions: dict[str, Decision], asked: Asked) -> Dense:
        return {
            f"{name}_{part}": values
            for name, decision in decisions.items()
            for part, values in self.layout.heads[name].columns(decision, asked).items()
        }

    def _encoded(
        self, table: Table, remarks: Remarks, labels: bool, opens_files: bool = True
    ) -> Iterator[EncodedPiece]:
        layout, reading = self.layout, Reading(self.config.data, table if opens_files else None)
        for piece in pieces(table, layout.match(table, labels), reading, layout.piece_rows):
            arrays = layout.encode(piece)
            remarks.count_unexpected(piece, self.imputer.unexpected(arrays))
            yield piece, arrays, np.flatnonzero(remarks.count(layout, piece, arrays))

    def _predicted(
        self, piece: Piece, arrays: Arrays, usable: np.ndarray, size: int | None = None
    ) -> Iterator[Predicted]:
        return (
            Predicted(batch, self.predictor(batch), piece) for batch in self._batches(arrays, usable, size)
        )

    def _batches(self, arrays: Arrays, usable: np.ndarray, size: int | None = None) -> Iterator[Dense]:
        rows, collate = self.layout.by_length(arrays, usable), self.layout.collator(arrays)
        size = size or self.layout.scoring_rows
        for part in (rows[at : at + size] for at in range(0, len(rows), size)):
            yield collate(part) | {"rows": part}
