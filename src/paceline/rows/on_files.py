"""What the commands do with a model of rows and a file."""

import contextlib
import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from paceline import notices
from paceline.data.cells import arrow
from paceline.data.cells.text import as_text
from paceline.data.write import Writer, open_writer
from paceline.errors import quoted
from paceline.metrics import Evaluation
from paceline.rows.column import Asked
from paceline.rows.scoring import Judged
from paceline.rows.trained import TrainedRows
from paceline.run.family import Merits, Options


def predict(model: TrainedRows, source: str, options: Options) -> Iterator[pa.Table]:
    asked = Asked(options.top_k, options.min_confidence, options.explain)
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


def evaluate(model: TrainedRows, source: str, options: Options) -> Evaluation:
    table, errors = model.open(source), options.errors
    with open_writer(errors, verbatim=options.verbatim) if errors else contextlib.nullcontext() as writer:
        observe = None if writer is None else functools.partial(_write_mistakes, model, writer)
        return model.score(table, options.batch_size, observe)


def merits(model: TrainedRows, source: str) -> tuple[Evaluation, dict[str | None, Merits]]:
    parts: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {}

    def observe(judged: Judged) -> None:
        assert judged.predicted.piece
        rows = judged.predicted.piece.start + judged.predicted.batch["rows"]
        for head, verdict in judged.verdicts.items():
            parts.setdefault(head, []).append((rows[verdict.labelled], verdict.merit[verdict.labelled]))

    scores = model.score(model.open(source), observe=observe)
    return scores, {
        head: Merits(model.layout.heads[head].measure, *map(np.concatenate, zip(*own, strict=True)))
        for head, own in parts.items()
    }


def _write_mistakes(model: TrainedRows, writer: Writer, judged: Judged) -> None:
    """One row for each head that is wrong."""
    piece, spelled = judged.predicted.piece, model.spelled(judged.decisions, Asked())
    assert piece
    for name, verdict in judged.verdicts.items():
        at = np.flatnonzero(verdict.labelled & verdict.mistaken)
        own, confidence = piece.only(judged.predicted.batch["rows"][at]), spelled.get(f"{name}_confidence")
        columns = {
            "place": arrow.strings([own.place(i) for i in range(len(at))]),
            "head": arrow.strings([name] * len(at)),
            "truth": as_text(own.cells(name).array),
            "predicted": arrow.strings([str(label) for label in spelled[f"{name}_predicted"][at]]),
            "confidence": arrow.typed(
                [None] * len(at) if confidence is None else confidence[at].tolist(), float
            ),
        }
        inputs = {f"input_{n}" if n in columns else n: own.cells(n).array for n in model.layout.inputs}
        writer.write(pa.Table.from_arrays([*inputs.values(), *columns.values()], [*inputs, *columns]))
