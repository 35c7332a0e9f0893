"""The `predict` and `evaluate` verbs on files."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from paceline import notices
from paceline.data.cells import arrow
from paceline.data.cells.text import as_text
from paceline.data.read import open_corpus
from paceline.data.write import Writer, open_writer
from paceline.errors import PacelineError, quoted
from paceline.language.trained import LanguageModel
from paceline.rows.decisions import Arrays, Decision
from paceline.rows.layout import Piece
from paceline.rows.scoring import Verdict
from paceline.rows.trained import Asked, RowModel

_LANGUAGE_TYPES = {"tokens": int, "log_probability": float, "perplexity": float}


def predicted_rows(model: RowModel, source: str, asked: Asked) -> Iterator[pa.Table]:
    table, types = model._open(source, keep_bad_rows=True), model._added_columns(asked)
    if replaced := [name for name in table.columns if name in types]:
        notices.warn(f"{table.name}: the new predictions take the place of its columns {quoted(replaced)}.")
    kept = [name for name in table.columns if name not in types]
    any_rows = False
    for piece, columns in model._predictions(table, asked):
        any_rows = True
        arrays = [
            *piece.rows.select(kept).columns,
            *(_array(columns[name], kind) for name, kind in types.items()),
        ]
        yield pa.Table.from_arrays(arrays, [*kept, *types])
    if not any_rows:
        yield pa.Table.from_arrays([arrow.strings([])] * (len(kept) + len(types)), [*kept, *types])


def predicted_text(model: LanguageModel, source: str, by_line: bool, cache: int) -> Iterator[pa.Table]:
    corpus = open_corpus(source, model._saved.config().data.read)
    if by_line and cache:
        raise PacelineError(
            "--lines reads each line on its own, so a cache has nothing to recall. Leave out one."
        )
    parts = (
        (model._line_scores(block.removesuffix("\n").split("\n")) for block in corpus.blocks())
        if by_line
        else model._predictions(corpus.blocks(), cache)
    )
    any_text = False
    for part in parts:
        any_text = True
        yield pa.Table.from_arrays(
            [_array(v, _LANGUAGE_TYPES.get(name, str)) for name, v in part.items()], list(part)
        )
    if not any_text:
        raise PacelineError(f"{corpus.name}: this file holds no text. Give one that does.")


def evaluate_rows(
    model: RowModel, source: str, batch_size: int | None, errors: str | None, verbatim: bool
) -> dict[str, Any]:
    """With `errors`, each mistake is written there: one row for each head that is wrong."""
    table = model._open(source)
    with open_writer(errors, verbatim=verbatim) if errors else contextlib.nullcontext() as writer:
        return model._score(table, batch_size, None if writer is None else _MistakeWriter(model, writer))


class _MistakeWriter:
    def __init__(self, model: RowModel, writer: Writer) -> None:
        self._model, self._writer = model, writer

    def __call__(
        self, piece: Piece, batch: Arrays, decisions: dict[str, Decision], verdicts: dict[str, Verdict]
    ) -> None:
        spelled, layout = self._model._spelled(decisions, Asked()), self._model._layout
        for name, verdict in verdicts.items():
            # A number is never quite right. It is a mistake when it is off by more than the labels' spread.
            codec: Any = layout.heads[name]
            wrong = -verdict.merit > codec.spread**2 if verdict.right is None else ~verdict.right
            at = np.flatnonzero(verdict.labelled & wrong)
            own, confidence = piece.only(batch["rows"][at]), spelled.get(f"{name}_confidence")
            columns = {
                "place": arrow.strings([own.place(i) for i in range(len(at))]),
                "head": arrow.strings([name] * len(at)),
                "truth": as_text(own.cells(name).array),
                "predicted": arrow.strings([str(label) for label in spelled[f"{name}_predicted"][at]]),
                "confidence": _array(
                    [None] * len(at) if confidence is None else confidence[at].tolist(), float
                ),
            }
            inputs = {f"input_{n}" if n in columns else n: own.cells(n).array for n in layout.inputs}
            self._writer.write(
                pa.Table.from_arrays([*inputs.values(), *columns.values()], [*inputs, *columns])
            )


def _array(values: list[Any], kind: type) -> pa.Array:
    return (
        arrow.strings(values)
        if kind is str
        else arrow.numbers(values, np.int64 if kind is int else np.float64)
    )
