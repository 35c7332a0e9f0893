"""What the commands do with a model of rows and a file."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from paceline import notices
from paceline.data.cells import arrow
from paceline.data.read import Table
from paceline.data.write import Writer, open_writer
from paceline.errors import PacelineError, quoted
from paceline.metrics import Evaluation
from paceline.rows.analysis.errors import mistakes
from paceline.rows.analysis.explain import importance as shuffling
from paceline.rows.analysis.report_data import of_scores
from paceline.rows.columns.base import PERIODS, UNITS, Asked, Dense, Head, of_column, weights_of
from paceline.rows.columns.row_chunk import Piece
from paceline.rows.data import seen_rows
from paceline.rows.data.independence import FileUnits
from paceline.rows.data.sampling import joined_tables
from paceline.rows.inference.pipeline import TrainedRows
from paceline.rows.scoring.evaluator import Judged, Scoreboard
from paceline.rows.scoring.out_of_fold import Reservoir
from paceline.run.family import Merits, Options
from paceline.run.record import Analysis, Importance

IMPORTANCE_PREDICTIONS = 150_000


def predict(model: TrainedRows, source: str, options: Options) -> Iterator[pa.Table]:
    asked = Asked(
        options.top_k, options.min_confidence, options.explain, options.probabilities, options.interval
    )
    table, types = model.open(source, keep_bad_rows=True), model.added_columns(asked)
    if replaced := [name for name in table.columns if name in types]:
        notices.warn(f"{table.name}: the new predictions take the place of its columns {quoted(replaced)}.")
    kept = [name for name in table.columns if name not in types]
    any_rows = False
    for piece, columns in model.predictions(table, asked):
        any_rows = True
        added = [arrow.typed(columns[name], kind) for name, kind in types.items()]
        yield pa.Table.from_arrays([*piece.rows.select(kept).columns, *added], [*kept, *types])
    if not any_rows:
        yield pa.Table.from_arrays([arrow.strings([])] * (len(kept) + len(types)), [*kept, *types])


def evaluate(model: TrainedRows, source: str, options: Options) -> tuple[Evaluation, Analysis]:
    table, errors, kept = model.open(source), options.errors, Reservoir(model.layout)
    units, has_weight = FileUnits(model.layout, model.config.inputs), False
    with open_writer(errors, verbatim=options.verbatim) if errors else contextlib.nullcontext() as writer:

        def observe(judged: Judged) -> None:
            nonlocal has_weight
            assert judged.predicted.piece
            batch = judged.predicted.batch
            has_weight = has_weight or any(weights_of(of_column(batch, h)).any() for h in judged.verdicts)
            if options.in_detail:
                kept.add(judged.predicted)
                units.add(judged.predicted.piece)
            if writer:
                _write_mistakes(model, writer, judged)

        board = model.score(table, options.batch_size, observe)
    if model.layout.weights and board.sums.rows and not has_weight:
        notices.warn(
            f'{table.name}: column "{model.layout.weights.column}" is 0 in every row, so there are no '
            "scores. Give some rows a weight, or remove the column."
        )
    overlap = _overlap(model, table, units)
    if overlap and overlap.either.any():
        notices.warn(f"{table.name} has {overlap.describe()}. They flatter these scores.")
    result = board.result() | _counts(overlap)
    if not (options.in_detail and board.sums.rows):
        return result, {}
    sample = kept.sample()
    sample = replace(sample, batch=sample.batch | units.of_rows(sample.batch["rows"]))
    return result, of_scores(board, Scoreboard(model.decider).add(sample))


def _overlap(model: TrainedRows, table: Table, units: FileUnits) -> seen_rows.Overlap | None:
    """Find the model's training rows in a table that it has just scored."""
    if not (records := seen_rows.read_records(model.saved.location)):
        return None
    with notices.silenced():  # scoring has already said what is wrong with the table
        return seen_rows.find_overlap(records, table, model.config.data, units.fingerprints())


def _counts(overlap: seen_rows.Overlap | None) -> Evaluation:
    if not overlap:
        return {"seen_rows": None}
    related = {"related_rows": int(overlap.related.sum())} if overlap.related.any() else {}
    return {"seen_rows": int(overlap.seen.sum())} | related


def merits(model: TrainedRows, source: str) -> tuple[Evaluation, dict[str | None, list[Merits]]]:
    parts: dict[str, list[Dense]] = {}
    units = FileUnits(model.layout, model.config.inputs)

    def observe(judged: Judged) -> None:
        assert judged.predicted.piece
        units.add(judged.predicted.piece)
        rows = judged.predicted.piece.start + judged.predicted.batch["rows"]
        for head, verdict in judged.verdicts.items():
            arrays = judged.compared(head) | {"rows": rows, "merits": verdict.merit}
            parts.setdefault(head, []).append({name: own[verdict.labelled] for name, own in arrays.items()})

    table = model.open(source)
    scores, overlap = model.score(table, observe=observe).result(), _overlap(model, table, units)
    joined = {
        head: {name: np.concatenate([part[name] for part in own]) for name in own[0]}
        for head, own in parts.items()
    }
    for arrays in joined.values():
        arrays |= units.of_rows(arrays["rows"]) if len(arrays["rows"]) else {}
        arrays |= {"seen_ids": np.flatnonzero(overlap.either)} if overlap else {}
    return scores | _counts(overlap), {
        head: comparable(type(model.layout.heads[head]), arrays) for head, arrays in joined.items()
    }


def comparable(codec: type[Head], arrays: Dense) -> list[Merits]:
    units = tuple(arrays[name].astype(np.int64) for name in (UNITS, PERIODS) if name in arrays)
    merits = Merits(codec.measure, arrays["rows"], arrays["merits"], arrays.get("weights"), units=units)
    return codec.comparable(replace(merits, seen_ids=arrays.get("seen_ids")), arrays)


def importance(model: TrainedRows, source: str) -> dict[str, Importance]:
    layout, budget = model.layout, shuffling.affordable(model.layout, IMPORTANCE_PREDICTIONS)
    piece = _drawn(model, source, min(budget, shuffling.MOST_ROWS))
    rows, collate = (
        shuffling.shuffled(np.arange(len(piece.rows)), budget),
        layout.collator(layout.encode(piece)),
    )
    parts = np.array_split(rows, -(-len(rows) // layout.scoring_rows))
    unseen = [shuffling.Unseen(collate(own) | {"rows": own}, model.predictor) for own in parts]
    return shuffling.importance(
        model.decider, unseen, budget, lambda rows: {row: piece.only(np.array([row])) for row in rows}
    )


def _drawn(model: TrainedRows, source: str, count: int) -> Piece:
    """Usable rows from all over a file, in one pass: those that draw the lowest numbers."""
    table, random = model.open(source), np.random.default_rng(0)
    kept: list[pa.Table] = []
    draws = np.empty(0)
    for piece, _, usable in model.labelled(table):
        draws = np.append(draws, random.random(len(usable)))
        lowest = np.argsort(draws)[:count]
        kept, draws = (
            [joined_tables([*kept, piece.only(usable).rows]).take(arrow.from_numpy(lowest))],
            draws[lowest],
        )
    if len(draws) < 2:
        raise PacelineError(f"{table.name}: shuffling a column takes two rows or more. Give a larger file.")
    return replace(piece, rows=kept[0], reading=piece.reading.aside(), place=str, faults={})


def _write_mistakes(model: TrainedRows, writer: Writer, judged: Judged) -> None:
    """One row for each head that is wrong."""
    piece, spelled = judged.predicted.piece, model.spelled(judged.decisions, Asked())
    assert piece
    for name, verdict in judged.verdicts.items():
        at = np.flatnonzero(verdict.labelled & verdict.mistaken)
        own, confidence = piece.only(judged.predicted.batch["rows"][at]), spelled.get(f"{name}_confidence")
        confidences = [None] * len(at) if confidence is None else confidence[at].tolist()
        writer.write(
            mistakes(own, model.layout.inputs, name, spelled[f"{name}_predicted"][at].tolist(), confidences)
        )
