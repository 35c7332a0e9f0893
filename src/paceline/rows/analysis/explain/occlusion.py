"""Word occlusion: finding the words that a prediction depends on most, by leaving them out."""

from collections.abc import Iterator

import numpy as np

from paceline.data.cells.words import split_words
from paceline.rows.analysis.explain.perturb import Perturber, take_rows
from paceline.rows.columns.base import Dense, Predictor, of_column
from paceline.rows.columns.head_base import Decision
from paceline.rows.columns.row_chunk import RowChunk
from paceline.rows.scoring.evaluator import PredictedBatch
from paceline.rows.scoring.postprocess import Postprocessor

READ_CHARACTERS = 20_000
GROUPS, KEPT_GROUPS = 32, 8
"""A long text's words are left out in groups, and the weightiest groups are divided again."""
SHOWN_WORDS = 5
BATCH_CHARACTERS = 200_000


class KeyWords:
    """The provider of the `INPUT_key_words` columns. An encoder with attention gives its own instead."""

    def __init__(
        self, postprocessor: Postprocessor, predictor: Predictor, attending: dict[str, tuple[str, ...]]
    ) -> None:
        preprocessor = postprocessor.preprocessor
        self._postprocessor, self._predictor = postprocessor, predictor
        self._perturber = Perturber(preprocessor)
        self._heads = [name for name, head in preprocessor.heads.items() if head.supports_attribution]
        self._attending = attending
        self._texts = [
            name
            for name, codecs in preprocessor.inputs.items()
            if codecs[0].is_text and name not in attending and self._heads
        ]

    def types(self) -> dict[str, type]:
        suffixes_by_input = self._attending | dict.fromkeys(self._texts, ("words",))
        return {
            f"{name}_key_{suffix}": str for name, suffixes in suffixes_by_input.items() for suffix in suffixes
        }

    def columns(self, chunk: RowChunk, predicted: PredictedBatch, decisions: dict[str, Decision]) -> Dense:
        columns = {
            f"{n}_key_words": self._find_key_words(chunk, n, predicted.batch, decisions) for n in self._texts
        }
        for name, parts in self._attending.items():
            rows = self._postprocessor.preprocessor.inputs[name][0].reasons(
                chunk.cells(name), of_column(predicted.outputs, name)
            )
            columns |= {f"{name}_key_{part}": np.array([row[part] for row in rows], object) for part in parts}
        return columns

    def _find_key_words(
        self, chunk: RowChunk, name: str, batch: Dense, decisions: dict[str, Decision]
    ) -> np.ndarray:
        """Return each row's most influential words in one text input, with their shares of the effect."""
        texts = [split_words(text[:READ_CHARACTERS], False) for text in chunk.cells(name).texts()]
        key_words = np.full(len(texts), "", object)
        candidates = {
            row: list(dict.fromkeys(word.lower() for word in words if word[0].isalnum()))
            for row, words in enumerate(texts)
        }
        while groups := {
            row: [set(words[i::GROUPS]) for i in range(min(GROUPS, len(words)))]
            for row, words in candidates.items()
            if words
        }:
            variants = (
                (row, " ".join(word for word in texts[row] if word.lower() not in left_out))
                for row, row_groups in groups.items()
                for left_out in (set(), *row_groups)
            )
            levels, candidates = self._predict_variants(chunk, name, batch, decisions, variants), {}
            for row, row_groups in groups.items():
                row_levels = np.array([next(levels) for _ in range(1 + len(row_groups))])
                shares = self._effect_shares(row_levels, decisions)
                order = np.argsort(-shares, kind="stable").tolist()
                if len(row_groups[0]) > 1:
                    candidates[row] = sorted(set().union(*(row_groups[i] for i in order[:KEPT_GROUPS])))
                else:
                    shown = [i for i in order[:SHOWN_WORDS] if shares[i] >= 0.005]
                    key_words[row] = " | ".join(f"{min(row_groups[i])} ({shares[i]:.2f})" for i in shown)
        return key_words

    def _predict_variants(
        self,
        chunk: RowChunk,
        name: str,
        batch: Dense,
        decisions: dict[str, Decision],
        variants: Iterator[tuple[int, str]],
    ) -> Iterator[np.ndarray]:
        """Yield each head's number, or log-odds of its original choice, for each row and new text."""
        output_ids = {head: decisions[head].predicted_indices() for head in self._heads}
        for pending in self._batch_variants(variants):
            rows = np.array([row for row, _ in pending])
            occluded = self._perturber.replace_texts(
                take_rows(batch, rows), name, [text for _, text in pending], chunk.reading.without_warnings()
            )
            changed = self._postprocessor.decide(self._predictor(occluded), occluded)
            levels = [
                changed[head].levels()[np.arange(len(rows)), ids[rows]] for head, ids in output_ids.items()
            ]
            yield from np.stack(levels, 1)

    def _batch_variants(self, variants: Iterator[tuple[int, str]]) -> Iterator[list[tuple[int, str]]]:
        """Group the variants into batches with a bounded number of rows and characters."""
        pending, size = [], 0
        for row, text in variants:
            pending.append((row, text))
            size += len(text)
            if size >= BATCH_CHARACTERS or len(pending) == self._postprocessor.preprocessor.scoring_rows:
                yield pending
                pending, size = [], 0
        if pending:
            yield pending

    def _effect_shares(self, levels: np.ndarray, decisions: dict[str, Decision]) -> np.ndarray:
        """Return each word group's share of the total effect, averaged over the heads.

        `levels` starts with the whole text's. Words count for a class, or move a number either way.
        """
        drops = levels[0] - levels[1:]
        is_number = np.array([decisions[head].log_probs is None for head in self._heads])
        weights = np.where(is_number, np.abs(drops), drops.clip(0))
        return (weights / weights.sum(0).clip(1e-4)).mean(1)
