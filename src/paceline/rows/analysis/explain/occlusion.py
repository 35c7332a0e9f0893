"""The words of a text that a prediction rests on most, found by leaving them out."""

from collections.abc import Iterator

import numpy as np

from paceline.data.cells.words import split_words
from paceline.rows.analysis.explain.perturb import Swaps, taken
from paceline.rows.columns.base import Decision, Dense, Predictor, of_column
from paceline.rows.columns.row_chunk import Piece
from paceline.rows.scoring.evaluator import Predicted
from paceline.rows.scoring.postprocess import Decider

READ_CHARACTERS = 20_000
GROUPS, KEPT_GROUPS = 32, 8
"""A long text's words are left out in groups, and the weightiest groups are divided again."""
SHOWN_WORDS = 5
BATCH_CHARACTERS = 200_000


class KeyWords:
    """An encoder with attention gives its own."""

    def __init__(self, decider: Decider, predictor: Predictor, attending: dict[str, tuple[str, ...]]) -> None:
        layout = decider.layout
        self._decider, self._predictor, self._swaps = decider, predictor, Swaps(layout)
        self._heads = [name for name, head in layout.heads.items() if head.has_levels]
        self._attending = attending
        self._texts = [
            name
            for name, own in layout.inputs.items()
            if own[0].is_text and name not in attending and self._heads
        ]

    def types(self) -> dict[str, type]:
        parts = self._attending | dict.fromkeys(self._texts, ("words",))
        return {f"{name}_key_{part}": str for name, own in parts.items() for part in own}

    def columns(self, piece: Piece, predicted: Predicted, decisions: dict[str, Decision]) -> Dense:
        columns = {f"{n}_key_words": self._of_text(piece, n, predicted.batch, decisions) for n in self._texts}
        for name, parts in self._attending.items():
            rows = self._decider.layout.inputs[name][0].reasons(
                piece.cells(name), of_column(predicted.outputs, name)
            )
            columns |= {f"{name}_key_{part}": np.array([row[part] for row in rows], object) for part in parts}
        return columns

    def _of_text(self, piece: Piece, name: str, batch: Dense, decisions: dict[str, Decision]) -> np.ndarray:
        texts = [split_words(text[:READ_CHARACTERS], False) for text in piece.cells(name).texts()]
        found = np.full(len(texts), "", object)
        open_rows = {
            row: list(dict.fromkeys(w.lower() for w in own if w[0].isalnum()))
            for row, own in enumerate(texts)
        }
        while groups := {
            row: [set(own[i::GROUPS]) for i in range(min(GROUPS, len(own)))]
            for row, own in open_rows.items()
            if own
        }:
            tries = (
                (row, " ".join(word for word in texts[row] if word.lower() not in left_out))
                for row, own in groups.items()
                for left_out in (set(), *own)
            )
            levels, open_rows = self._levels(piece, name, batch, decisions, tries), {}
            for row, own in groups.items():
                shares = self._shares(np.array([next(levels) for _ in range(1 + len(own))]), decisions)
                order = np.argsort(-shares, kind="stable").tolist()
                if len(own[0]) > 1:
                    open_rows[row] = sorted(set().union(*(own[i] for i in order[:KEPT_GROUPS])))
                else:
                    shown = [i for i in order[:SHOWN_WORDS] if shares[i] >= 0.005]
                    found[row] = " | ".join(f"{min(own[i])} ({shares[i]:.2f})" for i in shown)
        return found

    def _levels(
        self,
        piece: Piece,
        name: str,
        batch: Dense,
        decisions: dict[str, Decision],
        tries: Iterator[tuple[int, str]],
    ) -> Iterator[np.ndarray]:
        """For each row with another text: the level of what each head predicted with its own."""
        subjects = {head: decisions[head].subjects() for head in self._heads}
        for some in self._in_batches(tries):
            rows = np.array([row for row, _ in some])
            own = self._swaps.rewritten(
                taken(batch, rows), name, [text for _, text in some], piece.reading.aside()
            )
            changed = self._decider.decide(self._predictor(own), own)
            yield from np.stack(
                [changed[h].levels()[np.arange(len(rows)), subjects[h][rows]] for h in self._heads], 1
            )

    def _in_batches(self, tries: Iterator[tuple[int, str]]) -> Iterator[list[tuple[int, str]]]:
        some, size = [], 0
        for row, text in tries:
            some.append((row, text))
            if (size := size + len(text)) >= BATCH_CHARACTERS or len(
                some
            ) == self._decider.layout.scoring_rows:
                yield some
                some, size = [], 0
        if some:
            yield some

    def _shares(self, levels: np.ndarray, decisions: dict[str, Decision]) -> np.ndarray:
        """`levels` starts with the whole text's. Words count for a class, or move a number either way."""
        drops = levels[0] - levels[1:]
        is_number = np.array([decisions[head].log_chances is None for head in self._heads])
        weights = np.where(is_number, np.abs(drops), drops.clip(0))
        return (weights / weights.sum(0).clip(1e-4)).mean(1)
