"""Per-row attributions: the columns that moved a prediction most, compared with background values."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import safetensors.numpy

from paceline import seeds
from paceline.rows.analysis.explain.perturb import Perturber, take_rows
from paceline.rows.columns.base import Dense, Predictor
from paceline.rows.columns.head_base import Decision
from paceline.rows.columns.imputation import average_rare_values
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.columns.row_chunk import RowChunk
from paceline.rows.scoring.evaluator import PredictedBatch
from paceline.rows.scoring.postprocess import Postprocessor

BACKGROUND_FILE = "usual.safetensors"
BACKGROUND_VALUES = 8
SHOWN_REASONS = 3
GROUPS, CANDIDATES, SCREENING_VALUES = 256, 32, (1, 4, 6)
"""A wide table's columns are screened in groups, once with each of these background values, and then each
row's leading candidates are measured in full."""
MAX_UNSCREENED = CANDIDATES + GROUPS * len(SCREENING_VALUES) // BACKGROUND_VALUES
"""Up to this many columns, measuring them all takes no more predictions than screening does."""

MeasureDrops = Callable[[Iterable[Dense]], np.ndarray]


def build_background_file(preprocessor: Preprocessor, blocks: Dense) -> dict[str, bytes]:
    """Return the file of background values, which are evenly spaced quantiles of each column.

    Each column is sorted on its own, so no training row is kept.
    """
    perturber = Perturber(preprocessor)
    if not perturber.leading:
        return {}
    rows = len(next(iter(blocks.values())))
    quantile_rows = ((np.arange(BACKGROUND_VALUES) + 0.5) * rows / BACKGROUND_VALUES).astype(int)
    background = take_rows(blocks, quantile_rows)
    for name in perturber.leading:
        order = np.argsort(perturber.ordering_keys(name, blocks), kind="stable")
        background = perturber.replace_input(background, name, take_rows(blocks, order[quantile_rows]))
    if "numbers" in background:
        background["numbers"] = average_rare_values(background["numbers"], blocks["numbers"])
    contiguous = {key: np.ascontiguousarray(array) for key, array in background.items()}
    return {BACKGROUND_FILE: safetensors.numpy.save(contiguous)}


class AttributionColumns:
    """The provider of the `HEAD_reasons` columns, which list the inputs that moved a prediction most.

    An input's effect is the mean drop in the prediction when background values replace it. A column that is
    in no block, such as a text, is compared with an empty cell.
    """

    def __init__(
        self, postprocessor: Postprocessor, predictor: Predictor, files: Mapping[str, bytes]
    ) -> None:
        preprocessor = postprocessor.preprocessor
        self._postprocessor, self._predictor = postprocessor, predictor
        self._perturber = Perturber(preprocessor)
        self._background = safetensors.numpy.load(files[BACKGROUND_FILE]) if BACKGROUND_FILE in files else {}
        heads = preprocessor.heads if self._background else {}
        self._heads = [name for name, head in heads.items() if head.supports_attribution]
        self._inputs = [name for name, codecs in preprocessor.inputs.items() if not codecs[0].is_costly]

    def types(self) -> dict[str, type]:
        return {f"{head}_reasons": str for head in self._heads}

    def columns(self, chunk: RowChunk, predicted: PredictedBatch, decisions: dict[str, Decision]) -> Dense:
        if not self._heads:
            return {}
        rows = np.arange(len(chunk.rows))
        output_ids = {head: self._explained_outputs(head, decisions[head]) for head in self._heads}
        original = {head: decisions[head].levels()[rows, output_ids[head]] for head in self._heads}

        def measure_drops(variants: Iterable[Dense]) -> np.ndarray:
            """Return how far each variant lowers the predictions, as [variants, heads, rows]."""
            outcomes = self._perturber.predicted(self._predictor, variants)
            changed = (self._postprocessor.decide(outcome.outputs, outcome.batch) for outcome in outcomes)
            return np.array(
                [
                    [original[head] - decided[head].levels()[rows, output_ids[head]] for head in self._heads]
                    for decided in changed
                ]
            )

        effects = self._measure_effects(chunk, predicted.batch, measure_drops)
        return {
            f"{head}_reasons": self._format_effects(chunk, head, output_ids[head], effects[:, i])
            for i, head in enumerate(self._heads)
        }

    def _measure_effects(self, chunk: RowChunk, batch: Dense, measure_drops: MeasureDrops) -> np.ndarray:
        """Return each input's effect, as [inputs, heads, rows]. It is 0 where screening ruled one out."""
        effects = np.zeros((len(self._inputs), len(self._heads), len(chunk.rows)))
        tabular = [i for i, name in enumerate(self._inputs) if name in self._perturber.leading]
        measured = set(range(len(self._inputs)))
        if len(tabular) > MAX_UNSCREENED:
            effects[tabular] = self._screen_effects([self._inputs[i] for i in tabular], batch, measure_drops)
            measured -= set(tabular)
        steps = [(i, *step) for i in sorted(measured) for step in self._replacement_values(self._inputs[i])]
        variants = (
            self._perturber.replace_texts(
                batch, self._inputs[i], [None] * len(chunk.rows), chunk.reading.without_warnings()
            )
            if background_row is None
            else self._perturber.replace_input(batch, self._inputs[i], self._background_row(background_row))
            for i, background_row, _ in steps
        )
        for (i, _, weight), drop in zip(steps, measure_drops(variants), strict=True):
            effects[i] += weight * drop
        return effects

    def _screen_effects(self, names: list[str], batch: Dense, measure_drops: MeasureDrops) -> np.ndarray:
        """Return the effects of each row's leading inputs, from a number of predictions that is fixed.

        Screening is a count sketch: each round swaps random groups of inputs. Half of the candidates lead by
        the median effect of their groups, which a strong neighbour cannot sway. The others lead by the mean
        of what those leave unexplained, which also shows an effect that only one round had.
        """
        swap, rows = self._perturber.make_masked_replacer(names), np.arange(len(batch["rows"]))
        rng, rounds = seeds.generator(0, "reasons"), np.arange(len(SCREENING_VALUES))[:, None]
        groups = np.array([rng.permutation(len(names)) % GROUPS for _ in rounds])
        sketches = np.array(
            [
                measure_drops(
                    swap(batch, ids[None] == group, self._background_row(value)) for group in np.unique(ids)
                )
                for ids, value in zip(groups, SCREENING_VALUES, strict=True)
            ]
        )
        effects = np.zeros((len(names), len(self._heads), len(rows)))
        for head in range(len(self._heads)):
            sketch, is_measured = sketches[:, :, head], np.zeros((len(names), len(rows)), bool)
            for estimate in (np.median, np.mean):
                sizes = np.where(is_measured, -1, np.abs(estimate(sketch[rounds, groups], 0)))
                for candidates in np.argsort(-sizes, 0, kind="stable")[: CANDIDATES // 2]:
                    chosen = candidates[:, None] == np.arange(len(names))
                    drops = measure_drops(
                        swap(batch, chosen, self._background_row(i)) for i in range(BACKGROUND_VALUES)
                    )[:, head]
                    effects[candidates, head, rows], is_measured[candidates, rows] = drops.mean(0), True
                    sketch[rounds, groups[:, candidates], rows] -= drops[list(SCREENING_VALUES)]
        return effects

    def _background_row(self, number: int) -> Dense:
        """Return one row of the background values, as a batch."""
        return take_rows(self._background, slice(number, number + 1))

    def _explained_outputs(self, head: str, decision: Decision) -> np.ndarray:
        """Return the output to explain in each row: the positive class if any, or else the predicted one."""
        positive = self._postprocessor.head_calibrations[head].positive
        return decision.predicted_indices() if positive is None else np.full(len(decision.chosen), positive)

    def _replacement_values(self, name: str) -> list[tuple[int | None, float]]:
        """Return the index and weight of each distinct background value. None stands for an empty cell."""
        if name not in self._perturber.leading:
            return [(None, 1.0)]
        keys = self._perturber.ordering_keys(name, self._background)
        _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
        return list(zip(firsts.tolist(), (counts / counts.sum()).tolist(), strict=True))

    def _format_effects(
        self, chunk: RowChunk, head: str, output_ids: np.ndarray, effects: np.ndarray
    ) -> np.ndarray:
        """Format each row's largest effects as text, such as `age=61 (+0.42 yes)`."""
        classes, texts = self._postprocessor.preprocessor.heads[head].class_names(), []
        codecs = self._postprocessor.preprocessor.inputs
        chunk = replace(chunk, reading=chunk.reading.without_warnings())

        @functools.cache
        def shown(name: str) -> Sequence[str | None]:
            return codecs[name][0].canonical_strings(chunk.cells(name)) or chunk.shown(name, 40)

        for row, row_effects in enumerate(effects.T):
            towards = f" {classes[output_ids[row]]}" if classes else ""
            largest = np.argsort(-np.abs(row_effects), kind="stable")[:SHOWN_REASONS].tolist()
            min_effect = max(0.005 if classes else 0.0, 0.01 * abs(row_effects[largest[0]]))
            parts = (
                f"{self._inputs[i]}={shown(self._inputs[i])[row] or '(empty)'} "
                f"({_format_signed(row_effects[i], bool(classes))}{towards})"
                for i in largest
                if abs(row_effects[i]) > min_effect
            )
            texts.append(" | ".join(parts))
        return np.array(texts, object)


def _format_signed(effect: float, is_log_odds: bool) -> str:
    return f"{effect:+.2f}" if is_log_odds else f"{effect:+,.0f}" if abs(effect) >= 100 else f"{effect:+.3g}"
