"""The public Python API of a trained model of tables, texts or images."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, overload

import numpy as np

from paceline.api_messages import python_messages
from paceline.config.blend import NETWORK
from paceline.data.read import Table
from paceline.errors import PacelineError, quote_all
from paceline.rows.columns.base import Dense
from paceline.rows.columns.head_base import OutputOptions
from paceline.rows.columns.row_chunk import RowChunk
from paceline.rows.inference import drift, files, frames
from paceline.rows.inference.pipeline import InferencePipeline
from paceline.run.family import Options
from paceline.run.record import segment_scores


class RowModel:
    """A trained model of tables, texts or images, as `load` returns it. It can be pickled.

    Each method's `rows` are a pandas or Polars frame, an Arrow table, a list of dicts, one dict, or the path
    of a file. A model with one input also takes its bare values: a list of strings, a Series or an array.
    """

    def __init__(self, trained: InferencePipeline) -> None:
        self._trained = trained

    def __repr__(self) -> str:
        preprocessor = self._trained.preprocessor
        return f"<RowModel: predicts {quote_all(preprocessor.heads)} from {quote_all(preprocessor.inputs)}>"

    @property
    def classes(self) -> dict[str, list[Any]]:
        """The labels of each classification target, in the column order of `probabilities`."""
        heads = self._trained.preprocessor.heads.items()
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

    @python_messages()  # type: ignore[misc]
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
        """Predict every target for each row.

        Args:
            rows: The rows to predict.
            top_k: Add this many of the most probable classes.
            min_confidence: Predict None below this probability. By default, the one saved with the model.
            explain: Add the columns that moved each prediction most.
            probabilities: Add the probability of each class.
            interval: Add a prediction interval for each number, at a level such as 0.9.
            as_frame: Return a frame of the kind that was given, with its index, or else one of pandas.

        Returns:
            Each row as a dict, with `TARGET_predicted` and, for classes, `TARGET_confidence` added. Labels
            have the type that they had in training.

        Example:
            >>> model.predict(frame, probabilities=True, as_frame=True)
        """
        source = self._as_source(rows)
        options = OutputOptions(top_k, min_confidence, explain, probabilities, interval)
        if not as_frame:
            return self._predict_dicts(source, options)
        types = self._trained.added_columns(options)
        if not frames.is_frame(source):
            return frames.pandas_frame(
                self._predict_dicts(source, options), [*self._trained.preprocessor.inputs, *types]
            )
        parts = [columns for _, columns in self._predict_chunks(self._open(source), options)]
        columns = {name: [value for part in parts for value in part[name]] for name in types}
        targets, classes = self._label_columns(options), self.classes
        types |= {name: type(classes[target][0]) for name, target in targets.items()}
        return frames.with_columns(source, columns, types, targets)

    @python_messages()
    def probabilities(self, rows: Any) -> dict[str, np.ndarray]:
        """Predict class probabilities, like scikit-learn's `predict_proba`.

        Args:
            rows: The rows to predict.

        Returns:
            An array of [rows, classes] for each classification target. An unusable row is all NaN.

        Example:
            >>> model.probabilities(frame)["team"]
        """
        pipeline, heads = self._trained, self.classes
        pipeline.added_columns(
            OutputOptions(probabilities=True)
        )  # raises an error for a model without classes

        def batch_probabilities(batches: Iterator[Dense]) -> Iterator[tuple[Dense, Dense]]:
            for batch, outputs in pipeline.predict_each(batches):
                decisions = pipeline.postprocessor.decide(outputs, batch)
                yield batch, {name: np.exp(np.asarray(decisions[name].log_probs)) for name in heads}

        return pipeline.map_batches(
            pipeline.open(self._as_source(rows), keep_bad_rows=True), batch_probabilities
        )

    @python_messages()
    def embed(self, rows: Any) -> np.ndarray:
        """Compute the network's last hidden layer, which its heads read.

        Args:
            rows: The rows to embed.

        Returns:
            An array of [rows, width]. An unusable row is all NaN.

        Example:
            >>> model.embed(frame).shape
        """
        pipeline = self._trained
        ensemble_weights = map(
            pipeline.postprocessor.calibration.ensemble_weights_of, pipeline.preprocessor.heads
        )
        members = pipeline.saved.settings.get("blend", {}).get("members", [NETWORK])
        if NETWORK not in members and not any(NETWORK in weights for weights in ensemble_weights):
            raise PacelineError(
                f"{pipeline.saved.location}: the vectors are a network's, and this model was trained without "
                f'one, as {quote_all(members)}. Train it again with "network" in blend.members.'
            )
        network: Any = pipeline.member(NETWORK)
        if not getattr(network, "can_embed", True):
            raise PacelineError(
                f"{pipeline.saved.location}: this export has no embeddings. Export its run again."
            )
        table = pipeline.open(self._as_source(rows), keep_bad_rows=True)
        return pipeline.map_batches(
            table, lambda batches: ((batch, {"vectors": network.embed(batch)}) for batch in batches)
        )["vectors"]

    @python_messages()
    def evaluate(
        self, rows: Any, *, batch_size: int | None = None, by: str | Sequence[str] = ()
    ) -> dict[str, Any]:
        """Score the model on labelled rows.

        Args:
            rows: Rows that have the targets.
            batch_size: The number of rows to predict at a time. It does not change the scores.
            by: One column or several, for separate scores of each value's rows.

        Returns:
            What `paceline evaluate --json` prints. `seen_rows` counts any rows that the model trained on.

        Example:
            >>> model.evaluate(frame, by="plan")["heads"]["team"]["roc_auc"]
        """
        options = Options(batch_size=batch_size, by=(by,) if isinstance(by, str) else tuple(by))
        scores, analysis = files.evaluate(self._trained, rows, options)
        scores |= segment_scores(analysis)
        return {name: value for name, value in scores.items() if name != "seen_rows" or value}

    @python_messages()
    def drift(self, rows: Any, *, reference: Any = None, exclude: Sequence[str] = ()) -> dict[str, Any]:
        """Find how unlabelled rows differ from the training rows.

        Args:
            rows: The new rows.
            reference: Rows to compare with, in place of the training rows.
            exclude: Inputs to leave out.

        Returns:
            What `paceline drift --json` prints. `drifted` lists the columns that moved, worst first.

        Example:
            >>> model.drift(frame.assign(size=10 * frame["size"]))["drifted"]
        """
        reference = None if reference is None else self._as_source(reference)
        excluded = [exclude] if isinstance(exclude, str) else exclude
        return drift.drift(self._trained, self._as_source(rows), reference, excluded)

    def _as_source(self, rows: Any) -> Any:
        return frames.as_source(rows, list(self._trained.preprocessor.inputs))

    def _open(self, source: Any) -> Table:
        """Open the rows as a table, with a hint in the error if a text was given in place of a path."""
        try:
            return self._trained.open(source, keep_bad_rows=True)
        except PacelineError as error:
            if isinstance(source, str) and " " in source and len(self._trained.preprocessor.inputs) == 1:
                raise PacelineError(
                    f"{error} A string is a path: to predict a text, put it in a list."
                ) from None
            raise

    def _predict_chunks(
        self, table: Table, options: OutputOptions
    ) -> Iterator[tuple[RowChunk, frames.Columns]]:
        """Yield each chunk of a table with its predicted columns, whose labels have their training types."""
        heads, targets = self._trained.preprocessor.heads, self._label_columns(options)
        # Files and the server get labels that JSON can hold, so the other types are restored here.
        label_maps = {
            target: dict(zip(heads[target].json_values() or (), heads[target].python_labels(), strict=True))
            for target in set(targets.values())
            if heads[target].json_values() != heads[target].python_labels()
        }
        for chunk, columns in self._trained.predictions(table, options):
            for name, target in targets.items():
                if target in label_maps:
                    columns[name] = list(map(label_maps[target].get, columns[name]))
            yield chunk, columns

    def _label_columns(self, options: OutputOptions) -> dict[str, str]:
        """Return the target of each added column that holds one class for a row."""
        return {
            f"{name}_{suffix}": name
            for name, head in self._trained.preprocessor.heads.items()
            if head.json_values()
            for suffix in head.column_types(options)
            if suffix == "predicted" or suffix.removeprefix("top_").isdecimal()
        }

    def _predict_dicts(self, source: Any, options: OutputOptions) -> list[dict[str, Any]]:
        """Return each row as a dict of its input values and its predictions."""
        if isinstance(source, list | tuple) and not source:
            return []
        results, table = [], self._open(source)
        for chunk, added in self._predict_chunks(table, options):
            columns = frames.restore_values(chunk.rows, table.dtypes) | added
            for row, values in zip(chunk.rows.to_pylist(), zip(*columns.values(), strict=True), strict=True):
                results.append(row | dict(zip(columns, values, strict=True)))
        # Reading as a table cast each column to one type, so restore the caller's values.
        if isinstance(source, list) and len(source) == len(results):
            return [
                result | {k: v for k, v in row.items() if k not in added}
                for row, result in zip(source, results, strict=True)
            ]
        return results
