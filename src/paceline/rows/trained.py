"""A trained model of rows: predicting and scoring."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from paceline.data.ragged import Ragged
from paceline.data.read import Table, open_table
from paceline.errors import PacelineError
from paceline.rows.column import Reading
from paceline.rows.decisions import Arrays, Decider, Decision
from paceline.rows.encoded import Tally
from paceline.rows.explaining import explain
from paceline.rows.heads.classes import CategoryLabels, MultiLabels
from paceline.rows.inputs.image import Images
from paceline.rows.inputs.words import Sentences
from paceline.rows.layout import Layout, Piece, pieces
from paceline.rows.scoring import Scoreboard, Verdict
from paceline.run.saved import SavedModel

RowBackend = Callable[[Arrays], Arrays]
Observer = Callable[[Piece, Arrays, dict[str, Decision], dict[str, Verdict]], None]


@dataclass(frozen=True)
class Asked:
    """What a prediction should hold beyond each head's choice."""

    top_k: int | None = None
    min_confidence: float | None = None
    explain: bool = False

    def __post_init__(self) -> None:
        if self.top_k is not None and self.top_k < 1:
            raise PacelineError(f"Top-k is {self.top_k}, but it should be 1 or more.")
        if self.min_confidence is not None and not 0 <= self.min_confidence <= 1:
            raise PacelineError(
                f"The least confidence is {self.min_confidence}, but it should be from 0 to 1."
            )


def scoring_batch_size(layout: Layout) -> int:
    heavy = layout.of_kind(Sentences) or any(
        c.size[0] * c.size[1] > 64**2 for c in layout.of_kind(Images).values()
    )
    return 32 if heavy else 256


class RowModel:
    def __init__(self, saved: SavedModel, network: RowBackend, layout: Layout) -> None:
        self._saved, self._network, self._layout, self._config = saved, network, layout, saved.config()
        self._decider = Decider(layout, self._config.heads, saved.fitted)

    def predict(
        self,
        rows: Any,
        *,
        top_k: int | None = None,
        min_confidence: float | None = None,
        explain: bool = False,
    ) -> list[dict[str, Any]]:
        """Each row with its predictions added. `rows` is a list of dicts, a frame, or a file.

        Below `min_confidence` a head abstains, and its prediction is None.
        """
        if isinstance(rows, list | tuple) and not rows:
            return []
        table = self._open([rows] if isinstance(rows, Mapping) else rows, keep_bad_rows=True)
        results = []
        for piece, columns in self._predictions(table, Asked(top_k, min_confidence, explain)):
            for row, values in zip(piece.rows.to_pylist(), zip(*columns.values(), strict=True), strict=True):
                results.append(row | dict(zip(columns, values, strict=True)))
        if isinstance(rows, list) and len(rows) == len(results):  # a table has made each column of one type
            return [
                result | {k: v for k, v in row.items() if k not in columns}
                for row, result in zip(rows, results, strict=True)
            ]
        return results

    def evaluate(self, rows: Any, *, batch_size: int | None = None) -> dict[str, Any]:
        """The scores on labelled rows, as `paceline evaluate --json` gives them."""
        return self._score(self._open(rows), batch_size)

    def _open(self, source: Any, keep_bad_rows: bool = False) -> Table:
        data, names = self._config.data, [*self._layout.inputs, *self._layout.heads]
        source = os.fspath(source) if isinstance(source, os.PathLike) else source
        allowed = 0.0 if keep_bad_rows else data.max_bad_rows
        return open_table(
            source, data.read, expected=names, max_bad_rows=allowed, keep_bad_rows=keep_bad_rows
        )

    def _score(
        self, table: Table, batch_size: int | None = None, observe: Observer | None = None
    ) -> dict[str, Any]:
        if batch_size is not None and batch_size < 1:
            raise PacelineError(f"The batch size is {batch_size}, but it should be 1 or more.")
        board, tally, allowed = Scoreboard(self._decider), Tally(), self._config.data.max_bad_rows
        for piece, batches in self._batches(table, tally, batch_size, labels=True):
            if not allowed:
                tally.require_usable(table.name, 0)
            for batch in batches:
                decisions, verdicts = board.add(self._network(batch), batch)
                if observe:
                    observe(piece, batch, decisions, verdicts)
        if not tally.rows:
            raise PacelineError(f"{table.name}: there are no rows here. Give a file that has some.")
        tally.require_usable(table.name, allowed)
        tally.report(table.name, self._layout)
        return board.result()

    def _predictions(
        self, table: Table, asked: Asked, opens_files: bool = True
    ) -> Iterator[tuple[Piece, dict[str, list[Any]]]]:
        """The added columns for each piece of a table. They are empty in its unusable rows."""
        tally, names = Tally(), self._added_columns(asked)
        for piece, batches in self._batches(table, tally, None, labels=False, opens_files=opens_files):
            columns = {name: np.full(len(piece.rows), None, object) for name in names}
            for batch in batches:
                outputs = self._network(batch)
                for name, values in self._spelled(self._decider.decide(outputs, batch), asked).items():
                    columns[name][batch["rows"]] = values
                for name in self._explained() if asked.explain else ():
                    self._add_explanations(name, piece, batch, outputs, columns)
            yield piece, {name: values.tolist() for name, values in columns.items()}
        tally.report(table.name, self._layout, "left without a prediction")

    def _batches(
        self, table: Table, tally: Tally, size: int | None, labels: bool, opens_files: bool = True
    ) -> Iterator[tuple[Piece, Iterator[Arrays]]]:
        layout, size = self._layout, size or scoring_batch_size(self._layout)
        reading = Reading(self._config.data, table.folder, opens_files)
        for piece in pieces(table, layout.match(table, labels), reading, layout.piece_rows):
            arrays = layout.encode(piece)
            rows, collate = np.flatnonzero(tally.count(layout, piece, arrays)), layout.collator(arrays)
            if ragged := [
                a
                for key, a in arrays.items()
                if isinstance(a, Ragged) and key.endswith(("/words", "/ngrams"))
            ]:
                rows = rows[np.argsort(ragged[-1].lengths()[rows], kind="stable")]  # like lengths pad less
            parts = [rows[start : start + size] for start in range(0, len(rows), size)]
            yield piece, (collate(part) | {"rows": part} for part in parts)

    def _added_columns(self, asked: Asked) -> dict[str, type]:
        """The name and type of each column that predicting adds."""
        columns: dict[str, type] = {}
        for name, codec in self._layout.heads.items():
            label = int if getattr(codec, "is_integer", False) else str
            columns[f"{name}_predicted"] = float if self._config.heads[name].type == "number" else label
            if isinstance(codec, CategoryLabels | MultiLabels):
                columns[f"{name}_confidence"] = float
                for rank in range(1, min(asked.top_k or 0, len(codec.classes)) + 1):
                    columns |= {f"{name}_top_{rank}": label, f"{name}_top_{rank}_confidence": float}
        if asked.explain and not self._explained():
            raise PacelineError(
                "Only a hierarchical encoder with attention can explain itself, and this model has none. "
                "Train with inputs.COLUMN.encoder.type=hierarchical."
            )
        for name in self._explained() if asked.explain else ():
            columns |= {f"{name}_key_sentences": str, f"{name}_key_words": str}
        return columns

    def _explained(self) -> list[str]:
        inputs: dict[str, Any] = self._config.inputs
        return [
            name for name in self._layout.of_kind(Sentences) if inputs[name].encoder.pooling == "attention"
        ]

    def _spelled(self, decisions: dict[str, Decision], asked: Asked) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        for name, decision in decisions.items():
            codec, confidence = self._layout.heads[name], decision.confidence()
            if not isinstance(codec, CategoryLabels | MultiLabels):
                columns[f"{name}_predicted"] = np.array(decision.chosen, object)
                continue
            assert confidence is not None and decision.log_chances is not None
            labels = np.array(codec.spell(decision.chosen), object)
            labels[confidence < (asked.min_confidence or 0)] = None
            columns |= {f"{name}_predicted": labels, f"{name}_confidence": confidence}
            ranked = (
                np.argsort(-decision.log_chances, 1, kind="stable")[:, : asked.top_k].T if asked.top_k else ()
            )
            for rank, ids in enumerate(ranked, 1):
                spelled = (
                    codec.spell(ids) if isinstance(codec, CategoryLabels) else [codec.classes[i] for i in ids]
                )
                columns[f"{name}_top_{rank}"] = np.array(spelled, object)
                columns[f"{name}_top_{rank}_confidence"] = np.exp(
                    decision.log_chances[np.arange(len(ids)), ids]
                )
        return columns

    def _add_explanations(
        self, name: str, piece: Piece, batch: Arrays, outputs: Arrays, columns: Arrays
    ) -> None:
        codec, cells = self._layout.of_kind(Sentences)[name], piece.only(batch["rows"]).cells(name)
        weights = (outputs[f"{name}/sentence_attention"], outputs[f"{name}/word_attention"])
        for row, text, *own in zip(batch["rows"], cells.texts(), *weights, strict=True):
            for part, pairs in explain(codec, text, *own).items():
                columns[f"{name}_key_{part}"][row] = " | ".join(
                    f"{item} ({weight:.2f})" for item, weight in pairs
                )
