"""The one way to score a model of rows: validation, `evaluate` and `compare` all come here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from paceline.metrics import Evaluation, Metrics
from paceline.metrics.classes import ratio
from paceline.rows.columns.base import (
    PERIODS,
    UNITS,
    Decision,
    Dense,
    Tallied,
    Verdict,
    labels_of,
    of_column,
    weights_of,
)
from paceline.rows.columns.row_chunk import Piece
from paceline.rows.scoring.postprocess import Decider

_ALWAYS_REPORTED = ("loss", "threshold", "rows", "unseen")


@dataclass(frozen=True)
class Predicted:
    batch: Dense
    """With its rows' numbers under `rows`."""
    outputs: Dense
    piece: Piece | None = None
    """The cells that it was encoded from, where they are at hand. Its rows are then counted within that."""


@dataclass(frozen=True)
class Judged:
    predicted: Predicted
    decisions: dict[str, Decision]
    verdicts: dict[str, Verdict]
    """Of the heads that the data has labels for."""

    def compared(self, head: str) -> Dense:
        """What `compare` needs of each row beside its merit."""
        labels = labels_of(self.predicted.batch, head)
        shared = {name: labels[name] for name in ("weights", UNITS, PERIODS) if name in labels}
        return self.verdicts[head].compared | shared

    def exact_matches(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return whether each row has every head right, and its weight, which is 0 if a label is missing."""
        verdicts = {name: verdict for name, verdict in self.verdicts.items() if verdict.right is not None}
        if len(verdicts) < 2:
            return None
        labelled = np.all([verdict.labelled for verdict in verdicts.values()], 0)
        weights = labelled * weights_of(of_column(self.predicted.batch, next(iter(verdicts))))
        return np.logical_and.reduce(np.array([verdict.right for verdict in verdicts.values()])), weights


@dataclass
class Sums:
    heads: dict[str, Tallied]
    rows: int = 0
    fully_labelled: float = 0
    all_right: float = 0


class Scoreboard:
    def __init__(self, decider: Decider) -> None:
        self.decider = decider
        self.sums = Sums({name: codec.empty_scores() for name, codec in decider.layout.heads.items()})

    def add(self, predicted: Predicted, decisions: dict[str, Decision] | None = None) -> Judged:
        """`decisions` are for rows that the board's own decider was fitted on."""
        batch, outputs, decider = predicted.batch, predicted.outputs, self.decider
        decisions = decisions or decider.decide(outputs, batch)
        verdicts = {
            name: codec.judge(
                decisions[name],
                of_column(outputs, name),
                of_column(batch, name),
                decider.heads[name],
                self.sums.heads[name],
            )
            for name, codec in decider.layout.heads.items()
            if f"{name}/labelled" in batch
        }
        self.sums.rows += len(batch["rows"])
        judged = Judged(predicted, decisions, verdicts)
        if matches := judged.exact_matches():
            right, weights = matches
            self.sums.fully_labelled += float(weights.sum())
            self.sums.all_right += float(weights[right].sum())
        return judged

    def result(self) -> Evaluation:
        heads = {}
        for name, scores in self.sums.heads.items():
            wanted = self.decider.heads[name].metrics
            own = self.decider.layout.heads[name].result(scores, self.decider.adjustments[name])
            heads[name] = {
                metric: None if isinstance(value, float) and not np.isfinite(value) else value
                for metric, value in own.items()
                if wanted is None or metric in wanted or metric in _ALWAYS_REPORTED
            }
        together = (
            {"all_right": ratio(self.sums.all_right, self.sums.fully_labelled)}
            if self.sums.fully_labelled
            else {}
        )
        return {"rows": self.sums.rows, "heads": heads, **together}

    def metrics(self) -> Metrics:
        """The result, flat, with the heads' weighted losses summed under `loss`."""
        result = self.result()
        heads = result.pop("heads")
        scored = {
            name: scores["loss"] for name, scores in heads.items() if scores["rows"] > scores.get("unseen", 0)
        }
        defined = scored and None not in scored.values()
        loss = (
            sum(self.decider.heads[name].weight * value for name, value in scored.items())
            if defined
            else None
        )
        flat = {
            f"{name}/{metric}": value for name, scores in heads.items() for metric, value in scores.items()
        }
        return {"loss": loss, **result, **flat}


def score(
    decider: Decider, batches: Iterable[Predicted], observe: Callable[[Judged], None] | None = None
) -> Scoreboard:
    board = Scoreboard(decider)
    for predicted in batches:
        judged = board.add(predicted)
        if observe:
            observe(judged)
    return board
