"""Predicting and scoring a split across all ranks, and finding the label hierarchies in the training rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain

import numpy as np

from paceline.metrics.merging import merge_accumulators
from paceline.rows.columns.base import Dense, Predictor, of_column
from paceline.rows.columns.head_base import Decision
from paceline.rows.data.prepared import PreparedRows
from paceline.rows.scoring.evaluator import Evaluator, PredictedBatch, ScoredBatch
from paceline.rows.scoring.label_issues import LabelIssueCollector
from paceline.rows.scoring.out_of_fold import concat_predictions, drop_inputs, keep_decisions, max_kept_rows
from paceline.rows.scoring.postprocess import Hierarchy, Postprocessor, find_hierarchies
from paceline.run.resume import ProcessGroup
from paceline.run.session import Scores

HIERARCHY_ROWS = 500_000

PredictorForFold = Callable[[int | None], Predictor]
"""Maps a fold id to the predictor that did not train on that fold, and None to the final model."""


@dataclass(frozen=True)
class ScoredSplit:
    """The metrics of one split, with a sample of its predictions and its suspected label errors."""

    evaluator: Evaluator
    """The accumulated metrics of every head."""
    sample: ScoredBatch | None
    """The scored sample of rows, which only rank 0 has."""
    label_issues: LabelIssueCollector | None
    """The suspected label errors, if the rows come from the training file."""
    decisions: list[Dense]
    """The decisions for every such row, in batches."""

    def scores(self) -> Scores:
        return Scores(self.evaluator.result(), self.evaluator.metrics())


class PredictionPass:
    """One prediction pass over a split. A sample's outputs are kept, and the rest are scored as they come."""

    def __init__(
        self, prepared: PreparedRows, split: str, predictors: PredictorForFold, ranks: ProcessGroup
    ) -> None:
        self._prepared, self._split, self._predictors, self._ranks = prepared, split, predictors, ranks
        rows, preprocessor = prepared.splits[split].rows, prepared.preprocessor
        limit, in_sample = max_kept_rows(preprocessor), np.zeros(len(rows), bool)
        in_sample[np.linspace(0, len(in_sample) - 1, min(limit, len(in_sample))).round().astype(np.int64)] = (
            True
        )
        self._remaining_rows = rows[~in_sample]
        sample_batches = self._predict_batches(
            preprocessor.by_length(prepared.arrays(split), rows[in_sample])
        )
        by_rank = ranks.gather([drop_inputs(predicted, preprocessor) for predicted in sample_batches])
        in_order = [by_rank[i % ranks.count][i // ranks.count] for i in range(sum(map(len, by_rank)))]
        sample = concat_predictions(in_order, preprocessor)
        units = prepared.units[prepared.splits[split].table].of_rows(sample.batch["rows"])
        self.sample = PredictedBatch(sample.batch | units, sample.outputs)

    def score(
        self, *postprocessors: Postprocessor, cross_fitted: dict[str, Decision] | None = None
    ) -> list[ScoredSplit]:
        """Score the split once with each postprocessor.

        Label issues come from the first, and `cross_fitted` replaces its decisions on the sample.
        """
        boards = [Evaluator(postprocessor) for postprocessor in postprocessors]
        samples: list[ScoredBatch | None] = [None] * len(boards)
        split = self._prepared.splits[self._split]
        label_issues = (
            LabelIssueCollector(self._prepared.preprocessor, len(split.rows))
            if (self._split, split.table) == ("valid", "train")
            else None
        )
        kept = []
        for predicted in chain(
            [self.sample] * self._ranks.is_first, self._predict_batches(self._remaining_rows)
        ):
            decisions = cross_fitted if predicted is self.sample else None
            results = [boards[0].add(predicted, decisions), *(board.add(predicted) for board in boards[1:])]
            samples = [*results] if predicted is self.sample else samples
            if label_issues:
                label_issues.add(results[0])
                kept.append(keep_decisions(results[0], len(split.rows)))
        for board in boards:
            board.sums = reduce(merge_accumulators, self._ranks.gather(board.sums))
        if label_issues:
            label_issues.gather(self._ranks.gather)
            kept = [*chain(*self._ranks.gather(kept))]
        return [
            ScoredSplit(board, sample, label_issues, kept)
            for board, sample in zip(boards, samples, strict=True)
        ]

    def _predict_batches(self, rows: np.ndarray) -> Iterator[PredictedBatch]:
        """Yield this rank's predictions. Ranks take turns at batches, so no row is padded or repeated."""
        preprocessor, ranks = self._prepared.preprocessor, self._ranks
        collate = preprocessor.collator(arrays := self._prepared.arrays(self._split))
        groups: Iterator[tuple[int | None, np.ndarray]] = iter([(None, rows)])
        if self._split == "valid":
            fold_ids = self._prepared.parts("valid", rows)
            groups = ((fold, rows[fold_ids == fold]) for fold in np.unique(fold_ids).tolist())
        batches = (
            (fold, batch) for fold, rows in groups for batch in preprocessor.split_batches(arrays, rows)
        )
        for i, (fold, batch_rows) in enumerate(batches):
            if i % ranks.count == ranks.index:
                batch = collate(batch_rows.astype(np.int64)) | {"rows": batch_rows.astype(np.int64)}
                yield PredictedBatch(batch, self._predictors(fold)(batch))


def find_train_hierarchies(prepared: PreparedRows) -> list[Hierarchy]:
    """Find the heads whose classes nest inside another head's, from a sample of the training rows."""
    rows, labels = prepared.splits["train"].rows, {}
    for name, codec in prepared.preprocessor.heads.items():
        if (ids := codec.single_label_ids(of_column(prepared.arrays("train"), name))) is not None:
            labels[name] = ids[rows[:: 1 + len(rows) // HIERARCHY_ROWS]], codec.width()
    return find_hierarchies(labels)
