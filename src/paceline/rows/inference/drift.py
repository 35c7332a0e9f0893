"""Checking a file for drift: one pass to tally it, and a few predictions to rank the columns that moved."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from paceline import notices
from paceline.config.user_config import Values
from paceline.errors import PacelineError, pluralize, suggest
from paceline.rows.analysis.drift.shifts import MIN_ROWS_FOR_MEANS, DriftComparison
from paceline.rows.analysis.drift.tally import SUMMARY_FILE, DriftTally
from paceline.rows.analysis.explain.perturb import Perturber, take_rows
from paceline.rows.columns.base import Dense
from paceline.rows.columns.imputation import STORED_DRAWS
from paceline.rows.data.encoded import EncodingDiagnostics
from paceline.rows.inference.pipeline import InferencePipeline

MIN_RELIANCE = 0.01
"""Columns that the model hardly uses are ranked by the size of their shift."""


def drift(
    model: InferencePipeline, source: Any, reference: Any = None, exclude: Sequence[str] = ()
) -> Values:
    """Return how the rows of `source` differ from the training rows, or from those of `reference`."""
    inputs = model.preprocessor.inputs
    for name in set(exclude) - set(inputs):
        raise PacelineError(f'--exclude: the model reads no column "{name}". {suggest(name, inputs)}')
    if reference is None and SUMMARY_FILE not in model.saved.files:
        raise PacelineError(
            f"{model.saved.location}: this model has no summaries of its training rows, as none from before "
            "0.3.0 has. Name its training file with --reference, here or to `export`, which stores them."
        )
    summary = (
        json.loads(model.saved.files[SUMMARY_FILE])
        if reference is None
        else tally_file(model, reference)[0].summary()
    )
    tally, batch = tally_file(model, source)
    comparison = DriftComparison(summary, tally)
    columns = {name: comparison.of_input(name) for name in inputs if name not in exclude}
    moved = [name for name, column in columns.items() if column["drifted"]]
    for name, reliance in _measure_reliance(model, batch, moved).items():
        columns[name]["reliance"] = reliance

    def harm(name: str) -> float:
        return columns[name]["size"] * max(columns[name]["reliance"] or 0, MIN_RELIANCE)

    heads = [name for name in summary["heads"] if tally.heads[name]]
    return {
        "rows": tally.rows,
        "drifted": sorted(moved, key=harm, reverse=True),
        "columns": columns,
        "predictions": {name: comparison.of_head(name) for name in heads},
    }


def tally_file(model: InferencePipeline, source: Any) -> tuple[DriftTally, Dense]:
    """Return the tally of a file's inputs and predictions, and a batch of some of its first rows.

    Predicting takes a table most of the time, so only a uniform sample of its rows is predicted.
    """
    table, diagnostics = model.open(source, keep_bad_rows=True), EncodingDiagnostics()
    tally, rng = DriftTally(model.preprocessor, model.config), np.random.default_rng(0)
    first: Dense = {}
    sample: Dense = {}
    for chunk, arrays, usable in model.encode_chunks(table, diagnostics, labels=False):
        # A cell that was refused counts as missing, but an unreadable line or an empty one is no row.
        is_row = chunk.filled_rows() | (chunk.rows.num_columns == 1)
        is_row[[row for row, fault in chunk.faults.items() if fault.column is None]] = False
        if len(rows := np.flatnonzero(is_row)):
            filled = chunk if is_row.all() else chunk.only(rows)
            tally.add_inputs(arrays, rows, {name: filled.cells(name) for name in tally.inputs})
        collate, usable = model.preprocessor.collator(arrays), usable[is_row[usable]]
        if len(usable) and not first:
            rows = rng.choice(usable, min(STORED_DRAWS, model.preprocessor.scoring_rows))
            first = collate(rows) | {"rows": rows}
        if model.preprocessor.is_table:
            sample = _keep_lowest_draws(
                sample, collate(usable) | {"draws": rng.random(len(usable))}, tally.sample_size
            )
        else:
            _tally_predictions(model, model.iter_batches(arrays, usable), tally)
    if sample:
        _tally_predictions(model, model.iter_batches({**sample}, np.arange(len(sample["draws"]))), tally)
    if not tally.rows:
        raise PacelineError(f"{table.name}: there are no rows here. Give a file that has some.")
    # The warnings of rare and missing values are left out, since the result says which of those matter.
    problems = {
        "bad_rows": diagnostics.bad_rows,
        "faults": diagnostics.faults,
        "ambiguities": diagnostics.ambiguities,
    }
    EncodingDiagnostics(**problems).report(table.name, model.preprocessor, "left without a prediction")  # type: ignore[arg-type]
    if tally.rows < MIN_ROWS_FOR_MEANS:
        notices.warn(f"{table.name} has {pluralize(tally.rows, 'row')}, so only a gross shift can show.")
    return tally, first


def _keep_lowest_draws(sample: Dense, batch: Dense, size: int) -> Dense:
    """Add a batch to a reservoir sample, which keeps the rows with the lowest random `draws`."""
    joined = {key: np.concatenate([sample.get(key, array[:0]), array]) for key, array in batch.items()}
    return take_rows(joined, np.argsort(joined["draws"])[:size])


def _tally_predictions(model: InferencePipeline, batches: Iterable[Dense], tally: DriftTally) -> None:
    for batch, outputs in model.predict_each(batches):
        tally.add_decisions(model.postprocessor.decide(outputs, batch))


def _measure_reliance(model: InferencePipeline, batch: Dense, names: list[str]) -> dict[str, float]:
    """Return how far changing each input moves the predictions, as a share of changing them all.

    Numbers and categories take the imputer's training values, since a broken column's own say nothing.
    """
    heads = [name for name, head in model.preprocessor.heads.items() if head.supports_attribution]
    if not (names and heads and batch):
        return {}
    rows, perturber = np.arange(len(batch["rows"])), Perturber(model.preprocessor)
    draws = take_rows(model.imputer.donors(len(rows)), rows)
    batch = batch | {key: draws[key] for key in draws.keys() & {"numbers", "categories"}}
    others = take_rows(batch, np.roll(rows, 1))
    variants = [batch, others, *(perturber.replace_input(batch, name, others) for name in names)]
    moves = []
    for predicted in perturber.predicted(model.predictor, variants):
        decisions = model.postprocessor.decide(predicted.outputs, predicted.batch)
        moves.append(
            [d.chosen if (d := decisions[head]).log_probs is None else np.exp(d.log_probs) for head in heads]
        )
    total, *by_name = np.array(
        [[np.abs(a - b).mean() for a, b in zip(moved, moves[0], strict=True)] for moved in moves[1:]]
    )
    return {
        name: round(min(1.0, float((move / total.clip(1e-12)).max())), 3)
        for name, move in zip(names, by_name, strict=True)
    }
