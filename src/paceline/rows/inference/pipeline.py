"""The inference pipeline of a trained model: preprocessing, the ensemble and postprocessing."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from paceline.config.blend import NETWORK
from paceline.config.inputs import needs_frozen_features
from paceline.data.cache import Arrays
from paceline.data.read import Table, open_table
from paceline.errors import PacelineError
from paceline.process import map_in_threads
from paceline.rows.columns.base import Dense
from paceline.rows.columns.head_base import Decision, OutputOptions
from paceline.rows.columns.imputation import Imputer
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.columns.row_chunk import ReadContext, RowChunk, iter_chunks
from paceline.rows.data.encoded import EncodingDiagnostics
from paceline.rows.ensemble.blend import Ensemble
from paceline.rows.inference.extra_columns import build_providers
from paceline.rows.models.registry import MEMBERS, get_member
from paceline.rows.models.stored import StoredEnsemble
from paceline.rows.scoring.evaluator import Evaluator, PredictedBatch, ScoredBatch, score
from paceline.rows.scoring.postprocess import Calibration, Postprocessor
from paceline.run.saved import GRAPH, WEIGHTS, SavedModel

EncodedChunk = tuple[RowChunk, Arrays, np.ndarray]
"""A chunk, its encoded arrays and the indices of its usable rows."""
BatchResults = Iterator[tuple[Dense, Dense]]


class InferencePipeline:
    """A saved model, loaded to predict and score tables. It opens the network only if that is needed."""

    def __init__(self, saved: SavedModel) -> None:
        self.saved, self.config = saved, saved.config()
        self.preprocessor = Preprocessor.from_files(saved.files)
        calibration = Calibration.from_json(saved.fitted)
        for name, head in self.preprocessor.heads.items():
            head.check(name, self.config.heads[name], bool(calibration.of(name).counts))
        self.postprocessor = Postprocessor(self.preprocessor, self.config.heads, calibration)
        self.postprocessor.warn_of_shortfalls()
        has_network = WEIGHTS in saved.files or GRAPH in saved.files
        explanation_columns = (
            (name, codec.explanation_columns(self.config.inputs[name]))
            for name, codec in self.preprocessor.codecs()
        )
        self.attention_columns = {
            name: suffixes for name, suffixes in explanation_columns if suffixes and has_network
        }
        """The inputs whose encoders explain predictions by attention, each with the columns that it adds."""
        names = {name for head in self.preprocessor.heads for name in calibration.ensemble_weights_of(head)}
        if self.attention_columns or needs_frozen_features(self.config.inputs):
            names.add(NETWORK)
        stored = StoredEnsemble(saved, self.preprocessor)
        self.member = functools.cache(lambda name: get_member(name).load(stored))
        """A function that loads one member by its name."""
        self.imputer = Imputer.from_files(self.preprocessor, saved.files)
        members = [self.member(name) for name in sorted(names, key=[*MEMBERS].index)]
        self.predictor = Ensemble(members, self.preprocessor, self.imputer)
        self._has_network = NETWORK in names
        self._extras = functools.lru_cache(8)(functools.partial(build_providers, self))

    def __reduce__(self) -> tuple[Any, ...]:
        return InferencePipeline, (self.saved,)

    def open(self, source: Any, keep_bad_rows: bool = False) -> Table:
        """Open a source as a table, with the reading options that training used."""
        data, names = self.config.data, [*self.preprocessor.inputs, *self.preprocessor.heads]
        source = os.fspath(source) if isinstance(source, os.PathLike) else source
        max_bad_rows = 0.0 if keep_bad_rows else data.max_bad_rows
        limits: dict[str, Any] = {"max_bad_rows": max_bad_rows, "keep_bad_rows": keep_bad_rows}
        types = {name: head.type for name, head in self.config.heads.items()}
        return open_table(source, data.read, expected=names, head_types=types, **limits)

    def labelled(self, table: Table) -> Iterator[EncodedChunk]:
        """Yield a table's encoded chunks with their labels. Raise an error if too many rows are unusable."""
        diagnostics, max_bad_rows = EncodingDiagnostics(), self.config.data.max_bad_rows
        for encoded in self.encode_chunks(table, diagnostics, labels=True):
            if not max_bad_rows:
                diagnostics.require_usable(table.name, 0)
            yield encoded
        if not diagnostics.rows:
            raise PacelineError(f"{table.name}: there are no rows here. Give a file that has some.")
        diagnostics.require_usable(table.name, max_bad_rows)
        diagnostics.report(table.name, self.preprocessor)

    def score(
        self,
        table: Table,
        batch_size: int | None = None,
        observe: Callable[[ScoredBatch], None] | None = None,
    ) -> Evaluator:
        """Score a labelled table and return the accumulated metrics. `observe` gets each scored batch."""
        if batch_size is not None and batch_size < 1:
            raise PacelineError(f"The batch size is {batch_size}, but it should be 1 or more.")
        batches = (
            batch for encoded in self.labelled(table) for batch in self._predict_batches(*encoded, batch_size)
        )
        return score(self.postprocessor, batches, observe)

    def predictions(
        self, table: Table, options: OutputOptions, opens_files: bool = True
    ) -> Iterator[tuple[RowChunk, dict[str, list[Any]]]]:
        """Yield each chunk of a table with its predicted columns, which are None in unusable rows."""
        diagnostics, names = EncodingDiagnostics(), self.added_columns(options)
        for chunk, arrays, usable in self.encode_chunks(
            table, diagnostics, labels=False, opens_files=opens_files
        ):
            columns = {name: np.full(len(chunk.rows), None, object) for name in names}
            for predicted in self._predict_batches(chunk, arrays, usable):
                rows = predicted.batch["rows"]
                decisions = self.postprocessor.decide(predicted.outputs, predicted.batch)
                added = self.format_decisions(decisions, options)
                for extra in self._extras(options):
                    added |= extra.columns(chunk.only(rows), predicted, decisions)
                for name, values in added.items():
                    columns[name][rows] = values
            yield chunk, {name: values.tolist() for name, values in columns.items()}
        diagnostics.report(table.name, self.preprocessor, "left without a prediction")

    def predict_each(self, batches: Iterable[Dense]) -> BatchResults:
        """Yield each batch with the members' outputs. A table's batches share the cores among them."""
        if self.preprocessor.is_table and len(batches := [*batches]) > 1:
            # The network has threads of its own, and torch's settings belong to the calling thread.
            network, others = (
                replace(self.predictor, members=self.predictor.members[part])
                for part in (slice(self._has_network), slice(self._has_network, None))
            )
            outputs = map_in_threads(others, [*batches])
            return ((batch, network(batch) | next(outputs)) for batch in batches)
        return ((batch, self.predictor(batch)) for batch in batches)

    def map_batches(self, table: Table, function: Callable[[Iterator[Dense]], BatchResults]) -> Dense:
        """Join what `function` yields for each batch, in row order. An unusable row is all NaN."""
        diagnostics, rows = EncodingDiagnostics(), []
        results: list[Dense] = []
        for chunk, arrays, usable in self.encode_chunks(table, diagnostics, labels=False):
            for batch, result in function(self.iter_batches(arrays, usable)):
                rows.append(chunk.start + batch["rows"])
                results.append(result)
        if not results:
            diagnostics.require_usable(table.name, 0)
            raise PacelineError(f"{table.name}: there are no rows here. Give at least one.")
        diagnostics.report(table.name, self.preprocessor, "left as NaN")
        joined = {
            name: np.full((diagnostics.rows, array.shape[1]), np.nan, array.dtype)
            for name, array in results[0].items()
        }
        for indices, result in zip(rows, results, strict=True):
            for name, values in result.items():
                joined[name][indices] = values
        return joined

    def added_columns(self, options: OutputOptions) -> dict[str, type]:
        """Return the name and type of each column that predicting adds."""
        heads = self.preprocessor.heads.items()
        columns = {
            f"{name}_{suffix}": kind
            for name, codec in heads
            for suffix, kind in codec.column_types(options).items()
        }
        return columns | {
            name: kind for extra in self._extras(options) for name, kind in extra.types().items()
        }

    def format_decisions(self, decisions: dict[str, Decision], options: OutputOptions) -> Dense:
        """Format each head's decisions as output columns, named `HEAD_predicted` and so on."""
        saved = self.postprocessor.min_confidences if options.min_confidence is None else {}
        by_head = {name: replace(options, min_confidence=least) for name, least in saved.items()}
        return {
            f"{name}_{suffix}": values
            for name, codec in self.preprocessor.heads.items()
            for suffix, values in codec.columns(decisions[name], by_head.get(name, options)).items()
        }

    def encode_chunks(
        self, table: Table, diagnostics: EncodingDiagnostics, labels: bool, opens_files: bool = True
    ) -> Iterator[EncodedChunk]:
        """Yield each chunk with its encoded arrays and usable rows, and count problems in `diagnostics`."""
        preprocessor = self.preprocessor
        reading = ReadContext(self.config.data, table if opens_files else None)
        for chunk in iter_chunks(table, preprocessor.match(table, labels), reading, preprocessor.chunk_rows):
            arrays = preprocessor.encode(chunk)
            diagnostics.count_unexpected(chunk, self.imputer.find_unexpected_missing(arrays))
            yield chunk, arrays, np.flatnonzero(diagnostics.count(preprocessor, chunk, arrays))

    def _predict_batches(
        self, chunk: RowChunk, arrays: Arrays, usable: np.ndarray, size: int | None = None
    ) -> Iterator[PredictedBatch]:
        predicted = self.predict_each(self.iter_batches(arrays, usable, size))
        return (PredictedBatch(batch, outputs, chunk) for batch, outputs in predicted)

    def iter_batches(self, arrays: Arrays, usable: np.ndarray, size: int | None = None) -> Iterator[Dense]:
        """Yield the usable rows in batches of similar length, with their indices under `rows`."""
        rows, collate = self.preprocessor.by_length(arrays, usable), self.preprocessor.collator(arrays)
        for batch_rows in self.preprocessor.split_batches(arrays, rows, size):
            yield collate(batch_rows) | {"rows": batch_rows}
