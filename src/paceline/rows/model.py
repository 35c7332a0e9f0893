"""The public face of a trained model of rows."""

from collections.abc import Iterator
from typing import Any, Literal, overload

import numpy as np

from paceline.api_messages import addressing_programs
from paceline.config.blend import NETWORK
from paceline.data.read import Table
from paceline.errors import PacelineError, quoted
from paceline.rows.columns.base import Asked, Dense
from paceline.rows.columns.row_chunk import Piece
from paceline.rows.inference import files, frames
from paceline.rows.inference.pipeline import TrainedRows
from paceline.run.family import Options
from paceline.run.saved import GRAPH


class RowModel:
    """A model of texts, tables or pictures. It can be pickled.

    Each method's `rows` are a pandas or Polars frame, an Arrow table, a list of dicts, one dict, or the path
    of a file. A model with one input also takes its bare values: a list of strings, a Series or an array.
    """

    def __init__(self, trained: TrainedRows) -> None:
        self._trained = trained

    def __repr__(self) -> str:
        layout = self._trained.layout
        return f"<RowModel: predicts {quoted(layout.heads)} from {quoted(layout.inputs)}>"

    @property
    def classes(self) -> dict[str, list[Any]]:
        """For each head that has classes, its labels in the order of `probabilities`."""
        heads = self._trained.layout.heads.items()
        return {name: [*head.python_labels()] for name, head in heads if head.class_names()}

    @overload
    def predict(
        self,
        rows: Any,
        *,
        top_k: int | None = None,
        min_confidence: float | None = None,
        explain: bool = False,
        probabilities: bool = False,
        interval: float | None = None,
        as_frame: Literal[False] = False,
    ) -> list[dict[str, Any]]: ...

    @overload
    def predict(self, rows: Any, *, as_frame: bool, **options: Any) -> Any: ...

    @addressing_programs()  # type: ignore[misc]
    def predict(
        self,
        rows: Any,
        *,
        top_k: int | None = None,
        min_confidence: float | None = None,
        explain: bool = False,
        probabilities: bool = False,
        interval: float | None = None,
        as_frame: bool = False,
    ) -> Any:
        """Each row as a dict, with `HEAD_predicted` and, for classes, `HEAD_confidence` added.

        `top_k` adds the likeliest classes, `probabilities` the chance of each, `explain` the reasons, and
        `interval`, a level such as 0.9, a number's range. Below `min_confidence` a head predicts None.
        With `as_frame` the result is a frame of the kind that was given, with its index, or else one of
        pandas. Labels have the type that they had in training.
        """
        source, asked = self._source(rows), Asked(top_k, min_confidence, explain, probabilities, interval)
        if not as_frame:
            return self._listed(source, asked)
        types = self._trained.added_columns(asked)
        if not frames.is_frame(source):
            return frames.pandas_frame(self._listed(source, asked), [*self._trained.layout.inputs, *types])
        parts = [columns for _, columns in self._predictions(self._open(source), asked)]
        columns = {name: [value for part in parts for value in part[name]] for name in types}
        targets, classes = self._label_columns(asked), self.classes
        types |= {name: type(classes[target][0]) for name, target in targets.items()}
        return frames.with_columns(source, columns, types, targets)

    @addressing_programs()
    def probabilities(self, rows: Any) -> dict[str, np.ndarray]:
        """For each head that has classes, an array of [rows, classes]. An unusable row is all NaN."""
        trained, heads = self._trained, self.classes
        trained.added_columns(Asked(probabilities=True))  # which refuses a model without classes

        def chances(batch: Dense) -> Dense:
            decisions = trained.decider.decide(trained.predictor(batch), batch)
            return {name: np.exp(np.asarray(decisions[name].log_chances)) for name in heads}

        return trained.gathered(trained.open(self._source(rows), keep_bad_rows=True), chances)

    @addressing_programs()
    def embed(self, rows: Any) -> np.ndarray:
        """An array of [rows, width]: the vector that the network's heads read. An unusable row is all NaN."""
        trained = self._trained
        if GRAPH in trained.saved.files:
            raise PacelineError(
                f"{trained.saved.location}: an export gives only predictions. Load the run that it came from."
            )
        mixes = map(trained.decider.calibration.mix_of, trained.layout.heads)
        members = trained.saved.settings.get("blend", {}).get("members", [NETWORK])
        if NETWORK not in members and not any(NETWORK in mix for mix in mixes):
            raise PacelineError(
                f"{trained.saved.location}: the vectors are a network's, and this model was trained without "
                f'one, as {quoted(members)}. Train it again with "network" in blend.members.'
            )
        network: Any = trained.network()
        table = trained.open(self._source(rows), keep_bad_rows=True)
        return trained.gathered(table, lambda batch: {"vectors": network.embed(batch)})["vectors"]

    @addressing_programs()
    def evaluate(self, rows: Any, *, batch_size: int | None = None) -> dict[str, Any]:
        """Return the scores on labelled rows. If the model trained on some, `seen_rows` says how many."""
        scores = files.evaluate(self._trained, rows, Options(batch_size=batch_size))[0]
        return {name: value for name, value in scores.items() if name != "seen_rows" or value}

    def _source(self, rows: Any) -> Any:
        return frames.as_source(rows, list(self._trained.layout.inputs))

    def _open(self, source: Any) -> Table:
        try:
            return self._trained.open(source, keep_bad_rows=True)
        except PacelineError as error:
            if isinstance(source, str) and " " in source and len(self._trained.layout.inputs) == 1:
                raise PacelineError(
                    f"{error} A string is a path: to predict a text, put it in a list."
                ) from None
            raise

    def _predictions(self, table: Table, asked: Asked) -> Iterator[tuple[Piece, frames.Columns]]:
        heads, targets = self._trained.layout.heads, self._label_columns(asked)
        # Files and the server get labels that JSON can hold, so the other types are restored here.
        restored = {
            target: dict(zip(heads[target].json_values() or (), heads[target].python_labels(), strict=True))
            for target in set(targets.values())
            if heads[target].json_values() != heads[target].python_labels()
        }
        for piece, columns in self._trained.predictions(table, asked):
            for name, target in targets.items():
                if target in restored:
                    columns[name] = list(map(restored[target].get, columns[name]))
            yield piece, columns

    def _label_columns(self, asked: Asked) -> dict[str, str]:
        """Return the target of each added column that holds one class for a row."""
        return {
            f"{name}_{part}": name
            for name, head in self._trained.layout.heads.items()
            if head.json_values()
            for part in head.column_types(asked)
            if part == "predicted" or part.removeprefix("top_").isdecimal()
        }

    def _listed(self, source: Any, asked: Asked) -> list[dict[str, Any]]:
        if isinstance(source, list | tuple) and not source:
            return []
        results, table = [], self._open(source)
        for piece, added in self._predictions(table, asked):
            columns = frames.restored(piece.rows, table.dtypes) | added
            for row, values in zip(piece.rows.to_pylist(), zip(*columns.values(), strict=True), strict=True):
                results.append(row | dict(zip(columns, values, strict=True)))
        # A table has made each column of one type.
        if isinstance(source, list) and len(source) == len(results):
            return [
                result | {k: v for k, v in row.items() if k not in added}
                for row, result in zip(source, results, strict=True)
            ]
        return results
