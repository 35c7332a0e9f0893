"""Computing a model's metrics. Validation, `evaluate` and `compare` all use this one implementation."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from paceline.metrics import Evaluation, Metrics
from paceline.metrics.classes import ratio
from paceline.rows.columns.base import Dense, of_column
from paceline.rows.columns.head_base import (
    PERIODS,
    UNITS,
    Decision,
    MetricAccumulator,
    RowResults,
    labels_of,
    weights_of,
)
from paceline.rows.columns.row_chunk import RowChunk
from paceline.rows.scoring.postprocess import Postprocessor
from paceline.run.record import flat_scores

_ALWAYS_REPORTED = ("loss", "threshold", "predicted_positive", "actual_positive", "cost", "rows", "unseen")


@dataclass(frozen=True)
class PredictedBatch:
    """A batch together with the model's raw outputs for it."""

    batch: Dense
    """The encoded rows, with their indices under `rows`."""
    outputs: Dense
    chunk: RowChunk | None = None
    """The chunk that the batch was encoded from, if available. Row indices are then relative to it."""


@dataclass(frozen=True)
class ScoredBatch:
    """A predicted batch with each head's decisions and per-row results against the labels."""

    predicted: PredictedBatch
    decisions: dict[str, Decision]
    results: dict[str, RowResults]
    """The per-row results of each head that the data has labels for."""

    def compared(self, head: str) -> Dense:
        """Return the per-row arrays that `compare` needs for a head, besides the row scores."""
        labels = labels_of(self.predicted.batch, head)
        shared = {name: labels[name] for name in ("weights", UNITS, PERIODS) if name in labels}
        return self.results[head].compared | shared

    def exact_matches(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return whether each row has every head right, and its weight, which is 0 if a label is missing."""
        heads = {name: results for name, results in self.results.items() if results.right is not None}
        if len(heads) < 2:
            return None
        labelled = np.all([results.labelled for results in heads.values()], 0)
        weights = labelled * weights_of(of_column(self.predicted.batch, next(iter(heads))))
        return np.logical_and.reduce(np.array([results.right for results in heads.values()])), weights


@dataclass
class MetricTotals:
    """The running totals of an evaluation, which can be added across ranks."""

    heads: dict[str, MetricAccumulator]
    answers: dict[str, np.ndarray]
    """For each head that abstains: the weights of its labelled, answered and rightly answered rows."""
    rows: int = 0
    fully_labelled: float = 0
    all_right: float = 0


class Evaluator:
    """An accumulator of each head's metrics over batches."""

    def __init__(self, postprocessor: Postprocessor) -> None:
        self.postprocessor = postprocessor
        self.sums = MetricTotals(
            {name: codec.new_accumulator() for name, codec in postprocessor.preprocessor.heads.items()},
            {name: np.zeros(3) for name in postprocessor.min_confidences},
        )

    def add(self, predicted: PredictedBatch, decisions: dict[str, Decision] | None = None) -> ScoredBatch:
        """Add a batch to the totals, and return its per-row results.

        Pass cross-fitted `decisions` for rows that the postprocessor was itself fitted on.
        """
        batch, outputs, postprocessor = predicted.batch, predicted.outputs, self.postprocessor
        decisions = decisions or postprocessor.decide(outputs, batch)
        results_by_head = {
            name: codec.evaluate_rows(
                decisions[name],
                of_column(outputs, name),
                of_column(batch, name),
                postprocessor.heads[name],
                self.sums.heads[name],
            )
            for name, codec in postprocessor.preprocessor.heads.items()
            if f"{name}/labelled" in batch
        }
        for name in self.sums.answers.keys() & results_by_head:
            results, weights = results_by_head[name], weights_of(of_column(batch, name))
            is_confident = decisions[name].confidence >= postprocessor.min_confidences[name]
            is_answered = results.labelled & is_confident
            masks = np.array([results.labelled, is_answered, is_answered & results.right])
            self.sums.answers[name] += masks @ weights
        self.sums.rows += len(batch["rows"])
        scored = ScoredBatch(predicted, decisions, results_by_head)
        if matches := scored.exact_matches():
            is_correct, weights = matches
            self.sums.fully_labelled += float(weights.sum())
            self.sums.all_right += float(weights[is_correct].sum())
        return scored

    def result(self) -> Evaluation:
        """Return each head's metrics, with None where one is not finite, and the exact-match rate if any."""
        heads = {}
        for name, codec in self.postprocessor.preprocessor.heads.items():
            requested = self.postprocessor.heads[name].metrics
            head_metrics = codec.result(self.sums.heads[name], self.postprocessor.head_calibrations[name])
            heads[name] = {
                metric: None if isinstance(value, float) and not np.isfinite(value) else value
                for metric, value in head_metrics.items()
                if requested is None or metric in requested or metric in _ALWAYS_REPORTED
            }
        for name, (labelled, answered, right) in self.sums.answers.items():
            heads[name] |= {"answered": ratio(answered, labelled), "answered_right": ratio(right, answered)}
        result: Evaluation = {"rows": self.sums.rows, "heads": heads}
        codecs = self.postprocessor.preprocessor.heads
        f1s = [heads[name].get("f1") for name in heads if codecs[name].joins_mean_f1]
        if len(f1s) > 1:
            defined = [f1 for f1 in f1s if f1 is not None]
            result["mean_f1"] = ratio(sum(defined), len(defined))
        if self.sums.fully_labelled:
            result["all_right"] = ratio(self.sums.all_right, self.sums.fully_labelled)
        return result

    def metrics(self) -> Metrics:
        """Return the metrics as a flat dict of `HEAD/METRIC`, with the heads' weighted loss under `loss`."""
        result = self.result()
        heads = result["heads"]
        losses = {name: head["loss"] for name, head in heads.items() if head["rows"] > head.get("unseen", 0)}
        loss = None
        if losses and None not in losses.values():
            loss = sum(self.postprocessor.heads[name].weight * value for name, value in losses.items())
        return {"loss": loss, **{key: result[key] for key in result if key != "heads"}, **flat_scores(result)}


def score(
    postprocessor: Postprocessor,
    batches: Iterable[PredictedBatch],
    observe: Callable[[ScoredBatch], None] | None = None,
) -> Evaluator:
    """Accumulate the metrics of some predicted batches. `observe` is called with each scored batch."""
    evaluator = Evaluator(postprocessor)
    for predicted in batches:
        scored = evaluator.add(predicted)
        if observe:
            observe(scored)
    return evaluator
