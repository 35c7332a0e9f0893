"""Predicting, evaluating and measuring importance on a file, as the commands do."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from paceline import notices
from paceline.data.cells import arrow
from paceline.data.read import Table
from paceline.data.write import TableWriter, open_writer
from paceline.errors import PacelineError, quote_all
from paceline.metrics import Evaluation
from paceline.rows.analysis.errors import build_error_table
from paceline.rows.analysis.explain import importance as shuffling
from paceline.rows.analysis.report_data import analyse_scores
from paceline.rows.analysis.segments import FileSegments
from paceline.rows.columns.base import Dense, of_column
from paceline.rows.columns.head_base import PERIODS, UNITS, Head, OutputOptions, weights_of
from paceline.rows.columns.row_chunk import RowChunk
from paceline.rows.data import seen_rows
from paceline.rows.data.independence import FileUnits
from paceline.rows.data.sampling import concat_mixed_tables
from paceline.rows.inference.pipeline import InferencePipeline
from paceline.rows.scoring.evaluator import Evaluator, ScoredBatch
from paceline.rows.scoring.out_of_fold import Reservoir
from paceline.run.family import Options, RowScores
from paceline.run.record import Analysis, Importance

IMPORTANCE_PREDICTIONS = 150_000


def predict(model: InferencePipeline, source: str, options: Options) -> Iterator[pa.Table]:
    """Yield a file's rows in chunks, with the predicted columns added."""
    predict_options = OutputOptions(
        options.top_k, options.min_confidence, options.explain, options.probabilities, options.interval
    )
    table, types = model.open(source, keep_bad_rows=True), model.added_columns(predict_options)
    if replaced := [name for name in table.columns if name in types]:
        notices.warn(
            f"{table.name}: the new predictions take the place of its columns {quote_all(replaced)}."
        )
    kept_columns = [name for name in table.columns if name not in types]
    any_rows = False
    for chunk, columns in model.predictions(table, predict_options):
        any_rows = True
        added = [arrow.typed(columns[name], kind) for name, kind in types.items()]
        yield pa.Table.from_arrays(
            [*chunk.rows.select(kept_columns).columns, *added], [*kept_columns, *types]
        )
    if not any_rows:
        yield pa.Table.from_arrays(
            [arrow.strings([])] * (len(kept_columns) + len(types)), [*kept_columns, *types]
        )


def evaluate(model: InferencePipeline, source: str, options: Options) -> tuple[Evaluation, Analysis]:
    """Return the metrics on a labelled file, and the report's data if `options.in_detail` is set.

    It also writes the wrong predictions to `options.errors`, and warns of rows that the model trained on.
    """
    table, errors_path, reservoir = model.open(source), options.errors, Reservoir(model.preprocessor)
    units, has_weight = FileUnits(model.preprocessor, model.config.inputs), False
    segments = FileSegments(model.postprocessor, table, options.by) if options.by else None
    with (
        open_writer(errors_path, verbatim=options.verbatim)
        if errors_path
        else contextlib.nullcontext() as writer
    ):

        def observe(scored: ScoredBatch) -> None:
            nonlocal has_weight
            assert scored.predicted.chunk
            batch = scored.predicted.batch
            has_weight = has_weight or any(
                weights_of(of_column(batch, head)).any() for head in scored.results
            )
            if options.in_detail or segments:
                reservoir.add(segments.add(scored) if segments else scored.predicted)
                units.add(scored.predicted.chunk)
            if writer:
                _write_mistakes(model, writer, scored)

        evaluator = model.score(table, options.batch_size, observe)
    if model.preprocessor.weights and evaluator.sums.rows and not has_weight:
        notices.warn(
            f'{table.name}: column "{model.preprocessor.weights.column}" is 0 in every row, so there are no '
            "scores. Give some rows a weight, or remove the column."
        )
    overlap = _find_training_rows(model, table, units)
    if overlap and overlap.either.any():
        notices.warn(f"{table.name} has {overlap.describe()}. They flatter these scores.")
    result = evaluator.result() | _count_overlap(overlap)
    if not ((options.in_detail or segments) and evaluator.sums.rows):
        return result, {}
    sample = reservoir.sample()
    sample = replace(sample, batch=sample.batch | units.of_rows(sample.batch["rows"]))
    scored = Evaluator(model.postprocessor).add(sample)
    by_segment: Analysis = {"segments": {", ".join(options.by): segments.result(scored)}} if segments else {}
    return result, analyse_scores(evaluator, scored) | by_segment


def _find_training_rows(model: InferencePipeline, table: Table, units: FileUnits) -> seen_rows.Overlap | None:
    """Find the model's training rows in a table that it has just scored."""
    if not (records := seen_rows.read_records(model.saved.location)):
        return None
    with notices.silence():  # scoring has already said what is wrong with the table
        return seen_rows.find_overlap(records, table, model.config.data, units.fingerprints())


def _count_overlap(overlap: seen_rows.Overlap | None) -> Evaluation:
    """Return the numbers of training rows and related rows in a table, as entries of an evaluation."""
    if not overlap:
        return {"seen_rows": None}
    related = {"related_rows": int(overlap.related.sum())} if overlap.related.any() else {}
    return {"seen_rows": int(overlap.seen.sum())} | related


def score_rows(model: InferencePipeline, source: str) -> tuple[Evaluation, dict[str | None, list[RowScores]]]:
    """Return the metrics on a labelled file, and each head's per-row scores, for comparing two models."""
    batches_by_head: dict[str, list[Dense]] = {}
    units = FileUnits(model.preprocessor, model.config.inputs)

    def observe(scored: ScoredBatch) -> None:
        assert scored.predicted.chunk
        units.add(scored.predicted.chunk)
        rows = scored.predicted.chunk.start + scored.predicted.batch["rows"]
        for head, row_results in scored.results.items():
            arrays = scored.compared(head) | {"rows": rows, "merits": row_results.row_score}
            batches_by_head.setdefault(head, []).append(
                {name: array[row_results.labelled] for name, array in arrays.items()}
            )

    table = model.open(source)
    metrics, overlap = model.score(table, observe=observe).result(), _find_training_rows(model, table, units)
    arrays_by_head = {
        head: {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
        for head, batches in batches_by_head.items()
    }
    for arrays in arrays_by_head.values():
        arrays |= units.of_rows(arrays["rows"]) if len(arrays["rows"]) else {}
        arrays |= {"seen_ids": np.flatnonzero(overlap.either)} if overlap else {}
    return metrics | _count_overlap(overlap), {
        head: comparable_scores(type(model.preprocessor.heads[head]), arrays)
        for head, arrays in arrays_by_head.items()
    }


def comparable_scores(codec: type[Head], arrays: Dense) -> list[RowScores]:
    """Return a head's per-row scores for each metric on which two models are compared."""
    units = tuple(arrays[name].astype(np.int64) for name in (UNITS, PERIODS) if name in arrays)
    row_scores = RowScores(
        codec.measure, arrays["rows"], arrays["merits"], arrays.get("weights"), units=units
    )
    return codec.comparison_scores(replace(row_scores, seen_ids=arrays.get("seen_ids")), arrays)


def importance(model: InferencePipeline, source: str) -> dict[str, Importance]:
    """Return each head's permutation importance, measured on a sample of a labelled file."""
    preprocessor = model.preprocessor
    budget = shuffling.rows_per_input(model.preprocessor, IMPORTANCE_PREDICTIONS)
    chunk = _sample_rows(model, source, min(budget, shuffling.MAX_ROWS))
    rows = shuffling.sample_shuffled(np.arange(len(chunk.rows)), budget)
    collate = preprocessor.collator(preprocessor.encode(chunk))
    row_batches = np.array_split(rows, -(-len(rows) // preprocessor.scoring_rows))
    batches = [
        shuffling.HeldOutBatch(collate(batch_rows) | {"rows": batch_rows}, model.predictor)
        for batch_rows in row_batches
    ]
    return shuffling.permutation_importance(
        model.postprocessor, batches, budget, lambda rows: {row: chunk.only(np.array([row])) for row in rows}
    )


def _sample_rows(model: InferencePipeline, source: str, count: int) -> RowChunk:
    """Return up to `count` random usable rows of a file, in one pass, by keeping the lowest random keys."""
    table, rng = model.open(source), np.random.default_rng(0)
    kept: list[pa.Table] = []
    random_keys = np.empty(0)
    for chunk, _, usable in model.labelled(table):
        random_keys = np.append(random_keys, rng.random(len(usable)))
        lowest = np.argsort(random_keys)[:count]
        kept = [concat_mixed_tables([*kept, chunk.only(usable).rows]).take(arrow.from_numpy(lowest))]
        random_keys = random_keys[lowest]
    if len(random_keys) < 2:
        raise PacelineError(f"{table.name}: shuffling a column takes two rows or more. Give a larger file.")
    return replace(chunk, rows=kept[0], reading=chunk.reading.without_warnings(), place=str, faults={})


def _write_mistakes(model: InferencePipeline, writer: TableWriter, scored: ScoredBatch) -> None:
    """Write a batch's wrong predictions to the errors file, with one line for each row and wrong head."""
    chunk = scored.predicted.chunk
    columns = model.format_decisions(scored.decisions, OutputOptions(min_confidence=0))
    assert chunk
    for name, row_results in scored.results.items():
        wrong = np.flatnonzero(row_results.labelled & row_results.mistaken)
        wrong_rows = chunk.only(scored.predicted.batch["rows"][wrong])
        confidence = columns.get(f"{name}_confidence")
        confidences = [None] * len(wrong) if confidence is None else confidence[wrong].tolist()
        predicted = columns[f"{name}_predicted"][wrong].tolist()
        writer.write(build_error_table(wrong_rows, model.preprocessor.inputs, name, predicted, confidences))
