"""Scoring a split of prepared rows over all the ranks, and fitting on held-out rows what is fitted there."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from paceline.metrics.merging import added
from paceline.rows.columns.base import Decision, Predictor, of_column
from paceline.rows.data.prepared import PreparedRows
from paceline.rows.scoring.evaluator import Judged, Predicted, Scoreboard
from paceline.rows.scoring.label_issues import Doubts
from paceline.rows.scoring.out_of_fold import joined, most_held, of_heads
from paceline.rows.scoring.postprocess import Decider, Hierarchy, find_hierarchies
from paceline.run.training import Scores

if TYPE_CHECKING:
    from paceline.engine.ranks import Ranks

HIERARCHY_ROWS = 500_000

ByPart = Callable[[int | None], Predictor]
"""What may predict the rows of a part of the folding. For None, that is the delivered model."""


@dataclass(frozen=True)
class Scored:
    board: Scoreboard
    sample: Judged | None
    """On the first rank."""
    doubts: Doubts | None
    """Where the rows are the training file's."""

    def scores(self) -> Scores:
        return Scores(self.board.result(), self.board.metrics())


class Pass:
    """The outputs for one split. Those of a sample are kept, and the rest are scored as they are made."""

    def __init__(self, prepared: PreparedRows, split: str, predictors: ByPart, ranks: "Ranks") -> None:
        self._prepared, self._split, self._predictors, self._ranks = prepared, split, predictors, ranks
        rows, layout = prepared.splits[split].rows, prepared.layout
        limit, keep = most_held(layout), np.zeros(len(rows), bool)
        keep[np.linspace(0, len(keep) - 1, min(limit, len(keep))).round().astype(np.int64)] = True
        self._rest = rows[~keep]
        held = self._predicted(layout.by_length(prepared.arrays(split), rows[keep]))
        by_rank = ranks.gather([of_heads(predicted, layout) for predicted in held])
        in_order = [by_rank[i % ranks.count][i // ranks.count] for i in range(sum(map(len, by_rank)))]
        sample = joined(in_order, layout)
        units = prepared.units[prepared.splits[split].table].of_rows(sample.batch["rows"])
        self.sample = Predicted(sample.batch | units, sample.outputs)

    def score(self, *deciders: Decider, cross_fitted: dict[str, Decision] | None = None) -> list[Scored]:
        """The doubts are the first decider's, and `cross_fitted` replaces its decisions on the sample."""
        boards = [Scoreboard(decider) for decider in deciders]
        samples: list[Judged | None] = [None] * len(boards)
        split = self._prepared.splits[self._split]
        doubts = (
            Doubts(self._prepared.layout, len(split.rows))
            if (self._split, split.table) == ("valid", "train")
            else None
        )
        for predicted in chain([self.sample] * self._ranks.is_first, self._predicted(self._rest)):
            given = cross_fitted if predicted is self.sample else None
            judged = [boards[0].add(predicted, given), *(board.add(predicted) for board in boards[1:])]
            samples = [*judged] if predicted is self.sample else samples
            if doubts:
                doubts.add(judged[0])
        for board in boards:
            board.sums = reduce(added, self._ranks.gather(board.sums))
        if doubts:
            doubts.gather(self._ranks.gather)
        return [Scored(board, sample, doubts) for board, sample in zip(boards, samples, strict=True)]

    def _predicted(self, rows: np.ndarray) -> Iterator[Predicted]:
        """Ranks take whole batches in turn, so no row is padded or counted twice."""
        layout, ranks = self._prepared.layout, self._ranks
        collate, size = layout.collator(self._prepared.arrays(self._split)), layout.scoring_rows
        groups: Iterator[tuple[int | None, np.ndarray]] = iter([(None, rows)])
        if self._split == "valid":
            parts = self._prepared.parts("valid", rows)
            groups = ((part, rows[parts == part]) for part in np.unique(parts).tolist())
        batches = ((part, own[at : at + size]) for part, own in groups for at in range(0, len(own), size))
        for i, (part, own) in enumerate(batches):
            if i % ranks.count == ranks.index:
                batch = collate(own.astype(np.int64)) | {"rows": own.astype(np.int64)}
                yield Predicted(batch, self._predictors(part)(batch))


def hierarchies_in(prepared: PreparedRows) -> list[Hierarchy]:
    rows, labels = prepared.splits["train"].rows, {}
    for name, codec in prepared.layout.heads.items():
        if (ids := codec.sole_classes(of_column(prepared.arrays("train"), name))) is not None:
            labels[name] = ids[rows[:: 1 + len(rows) // HIERARCHY_ROWS]], codec.width()
    return find_hierarchies(labels)
