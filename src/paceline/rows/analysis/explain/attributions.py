"""The columns that moved one row's prediction most, compared with the values that they usually have."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import safetensors.numpy

from paceline import seeds
from paceline.rows.analysis.explain.perturb import Swaps, taken
from paceline.rows.columns.base import Decision, Dense, Predictor
from paceline.rows.columns.preprocessor import Layout
from paceline.rows.columns.privacy import averaged_where_rare
from paceline.rows.columns.row_chunk import Piece
from paceline.rows.scoring.evaluator import Predicted
from paceline.rows.scoring.postprocess import Decider

USUAL = "usual.safetensors"
USUAL_VALUES = 8
SHOWN_REASONS = 3
GROUPS, CANDIDATES, SCREENING_VALUES = 256, 32, (1, 4, 6)
"""A wide table's columns are screened in groups, once with each of these usual values, and then each row's
leading candidates are measured in full."""
MOST_UNSCREENED = CANDIDATES + GROUPS * len(SCREENING_VALUES) // USUAL_VALUES
"""Up to this many columns, measuring them all takes no more predictions than screening does."""

Falls = Callable[[Iterable[Dense]], np.ndarray]


def usual_file(layout: Layout, blocks: Dense) -> dict[str, bytes]:
    """Evenly spaced values of each column. Each is sorted on its own, so no training row is kept."""
    swaps = Swaps(layout)
    if not swaps.leading:
        return {}
    rows = len(next(iter(blocks.values())))
    places = ((np.arange(USUAL_VALUES) + 0.5) * rows / USUAL_VALUES).astype(int)
    usual = taken(blocks, places)
    for name in swaps.leading:
        usual = swaps.given(
            usual, name, taken(blocks, np.argsort(swaps.order_of(name, blocks), kind="stable")[places])
        )
    if "numbers" in usual:
        usual["numbers"] = averaged_where_rare(usual["numbers"], blocks["numbers"])
    return {USUAL: safetensors.numpy.save({key: np.ascontiguousarray(own) for key, own in usual.items()})}


class Reasons:
    """A column that is in no block, such as a text, is compared with an empty cell."""

    def __init__(self, decider: Decider, predictor: Predictor, files: Mapping[str, bytes]) -> None:
        layout = decider.layout
        self._decider, self._predictor, self._swaps = decider, predictor, Swaps(layout)
        self._usual = safetensors.numpy.load(files[USUAL]) if USUAL in files else {}
        self._heads = [name for name, head in layout.heads.items() if head.has_levels and self._usual]
        self._inputs = [name for name, codecs in layout.inputs.items() if not codecs[0].is_costly]

    def types(self) -> dict[str, type]:
        return {f"{head}_reasons": str for head in self._heads}

    def columns(self, piece: Piece, predicted: Predicted, decisions: dict[str, Decision]) -> Dense:
        if not self._heads:
            return {}
        rows = np.arange(len(piece.rows))
        subjects = {head: self._subjects(head, decisions[head]) for head in self._heads}
        levels = {head: decisions[head].levels()[rows, subjects[head]] for head in self._heads}

        def falls(variants: Iterable[Dense]) -> np.ndarray:
            """Return how far each variant lowers the predictions, as [variants, heads, rows]."""
            outcomes = self._swaps.predicted(self._predictor, variants)
            changed = (self._decider.decide(outcome.outputs, outcome.batch) for outcome in outcomes)
            return np.array(
                [
                    [levels[head] - decided[head].levels()[rows, subjects[head]] for head in self._heads]
                    for decided in changed
                ]
            )

        moves = self._moves(piece, predicted.batch, falls)
        return {
            f"{head}_reasons": self._spelled(piece, head, subjects[head], moves[:, i])
            for i, head in enumerate(self._heads)
        }

    def _moves(self, piece: Piece, batch: Dense, falls: Falls) -> np.ndarray:
        """Return each input's effect, as [inputs, heads, rows]. It is 0 where screening ruled one out."""
        moves = np.zeros((len(self._inputs), len(self._heads), len(piece.rows)))
        tabular = [i for i, name in enumerate(self._inputs) if name in self._swaps.leading]
        measured = set(range(len(self._inputs)))
        if len(tabular) > MOST_UNSCREENED:
            moves[tabular] = self._screened_moves([self._inputs[i] for i in tabular], batch, falls)
            measured -= set(tabular)
        steps = [(i, *step) for i in sorted(measured) for step in self._stand_ins(self._inputs[i])]
        variants = (
            self._swaps.rewritten(batch, self._inputs[i], [None] * len(piece.rows), piece.reading.aside())
            if donor is None
            else self._swaps.given(batch, self._inputs[i], self._donor(donor))
            for i, donor, _ in steps
        )
        for (i, _, share), fall in zip(steps, falls(variants), strict=True):
            moves[i] += share * fall
        return moves

    def _screened_moves(self, names: list[str], batch: Dense, falls: Falls) -> np.ndarray:
        """Return the effects of each row's leading inputs, from a number of predictions that is fixed.

        Screening is a count sketch: each round swaps random groups of inputs. Half of the candidates lead by
        the median effect of their groups, which a strong neighbour cannot sway. The others lead by the mean
        of what those leave unexplained, which also shows an effect that only one round had.
        """
        swapped, rows = self._swaps.of_chosen(names), np.arange(len(batch["rows"]))
        random, rounds = seeds.generator(0, "reasons"), np.arange(len(SCREENING_VALUES))[:, None]
        groups = np.array([random.permutation(len(names)) % GROUPS for _ in rounds])
        sketches = np.array(
            [
                falls(swapped(batch, ids[None] == group, self._donor(value)) for group in np.unique(ids))
                for ids, value in zip(groups, SCREENING_VALUES, strict=True)
            ]
        )
        moves = np.zeros((len(names), len(self._heads), len(rows)))
        for head in range(len(self._heads)):
            sketch, is_measured = sketches[:, :, head], np.zeros((len(names), len(rows)), bool)
            for estimate in (np.median, np.mean):
                sizes = np.where(is_measured, -1, np.abs(estimate(sketch[rounds, groups], 0)))
                for candidates in np.argsort(-sizes, 0, kind="stable")[: CANDIDATES // 2]:
                    chosen = candidates[:, None] == np.arange(len(names))
                    effects = falls(swapped(batch, chosen, self._donor(i)) for i in range(USUAL_VALUES))[
                        :, head
                    ]
                    moves[candidates, head, rows], is_measured[candidates, rows] = effects.mean(0), True
                    sketch[rounds, groups[:, candidates], rows] -= effects[list(SCREENING_VALUES)]
        return moves

    def _donor(self, number: int) -> Dense:
        return taken(self._usual, slice(number, number + 1))

    def _subjects(self, head: str, decision: Decision) -> np.ndarray:
        positive = self._decider.adjustments[head].positive
        return decision.subjects() if positive is None else np.full(len(decision.chosen), positive)

    def _stand_ins(self, name: str) -> list[tuple[int | None, float]]:
        """Each distinct usual value of a column, with its share."""
        if name not in self._swaps.leading:
            return [(None, 1.0)]
        _, firsts, counts = np.unique(
            self._swaps.order_of(name, self._usual), return_index=True, return_counts=True
        )
        return list(zip(firsts.tolist(), (counts / counts.sum()).tolist(), strict=True))

    def _spelled(self, piece: Piece, head: str, subjects: np.ndarray, moves: np.ndarray) -> np.ndarray:
        classes, texts = self._decider.layout.heads[head].class_names(), []
        codecs, piece = self._decider.layout.inputs, replace(piece, reading=piece.reading.aside())

        @functools.cache
        def shown(name: str) -> Sequence[str | None]:
            return codecs[name][0].plainly(piece.cells(name)) or piece.shown(name, 40)

        for row, own in enumerate(moves.T):
            towards = f" {classes[subjects[row]]}" if classes else ""
            leading = np.argsort(-np.abs(own), kind="stable")[:SHOWN_REASONS].tolist()
            least = max(0.005 if classes else 0.0, 0.01 * abs(own[leading[0]]))
            parts = (
                f"{self._inputs[i]}={shown(self._inputs[i])[row] or '(empty)'} "
                f"({_signed(own[i], bool(classes))}{towards})"
                for i in leading
                if abs(own[i]) > least
            )
            texts.append(" | ".join(parts))
        return np.array(texts, object)


def _signed(move: float, is_log_odds: bool) -> str:
    return f"{move:+.2f}" if is_log_odds else f"{move:+,.0f}" if abs(move) >= 100 else f"{move:+.3g}"
