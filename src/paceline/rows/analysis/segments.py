"""Scores for each value of a column, and the segments in which the model is really worse."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np

from paceline.config.user_config import Values
from paceline.data.cells.labels import label_key
from paceline.data.read import Table
from paceline.errors import PacelineError, quote_all
from paceline.metrics.intervals import Z
from paceline.rows.analysis.explain.perturb import Perturber, take_rows
from paceline.rows.columns.base import of_column
from paceline.rows.columns.head_base import SEGMENTS, ScoredRows, weights_of
from paceline.rows.columns.row_chunk import RowChunk
from paceline.rows.data.dataset import require_columns
from paceline.rows.data.independence import sampling_of
from paceline.rows.data.prepared import PreparedRows
from paceline.rows.scoring.evaluator import Evaluator, PredictedBatch, ScoredBatch
from paceline.rows.scoring.out_of_fold import drop_inputs
from paceline.rows.scoring.postprocess import Postprocessor
from paceline.run.record import Analysis, main_metric

MISSING = "(missing)"
MAX_SEGMENTS = 1_000
REPORTED_VALUES, REPORTED_SEGMENTS, REPORTED_CELLS = 8, 24, 50_000
"""The report's limits on a column's values, on all values, and on rows times columns, to bound its time."""
REPORTED_PERIODS = 12
MIN_ROWS, MIN_DENOMINATOR = 30, 5
"""A segment needs this many rows to be called worse, and an interval as many of each class that it counts."""
MIN_GAP, MIN_ERROR_GAP = 0.02, 0.1
"""A gap matters from this size on, or for an error in the target's units from this share of it."""


class FileSegments:
    """An accumulator of the scores of each value of some columns, over the batches of a file."""

    def __init__(self, postprocessor: Postprocessor, table: Table, columns: Sequence[str]) -> None:
        self._postprocessor, self._source = postprocessor, table.name
        self._names = require_columns(table, dict.fromkeys(columns, "--by"))
        self._segments: dict[tuple[str | None, ...], int] = {}
        self._labels: list[str] = []
        self._evaluators: list[Evaluator] = []
        self._chunk_start, self._chunk_ids = -1, np.empty(0, int)

    def add(self, scored: ScoredBatch) -> PredictedBatch:
        """Add each row to the totals of its segment, and return the batch with the rows' segment ids."""
        predicted = scored.predicted
        assert predicted.chunk
        if predicted.chunk.start != self._chunk_start:
            self._chunk_start, self._chunk_ids = predicted.chunk.start, self._identify(predicted.chunk)
        ids = self._chunk_ids[predicted.batch["rows"]]
        for segment in np.unique(ids).tolist():
            rows = np.flatnonzero(ids == segment)
            decisions = {name: decision.only(rows) for name, decision in scored.decisions.items()}
            in_segment = drop_inputs(predicted, self._postprocessor.preprocessor, rows)
            self._evaluators[segment].add(in_segment, decisions)
        return replace(predicted, batch=predicted.batch | {SEGMENTS: ids})

    def result(self, sample: ScoredBatch) -> dict[str, Values]:
        """Return each segment's scores, the largest first. Their intervals come from a sample of the rows."""
        results = {}
        for segment, evaluator in sorted(enumerate(self._evaluators), key=lambda pair: -pair[1].sums.rows):
            result, totals = evaluator.result(), evaluator.sums
            for name, calibration in self._postprocessor.head_calibrations.items():
                if calibration.positive is not None:
                    result["heads"][name] |= totals.heads[name].positive_shares(calibration.positive)  # type: ignore[attr-defined]
            rows, label = np.flatnonzero(sample.predicted.batch[SEGMENTS] == segment), self._labels[segment]
            if totals.rows:
                results[label] = _add_headlines(result, self._postprocessor, sample, rows, "test")
        _mark_worse(list(results.values()), len(results))
        return results

    def _identify(self, chunk: RowChunk) -> np.ndarray:
        """Return each row's segment id. Spellings that training would merge are one segment."""
        chunk, merge = replace(chunk, names=self._names), chunk.reading.data.merge_labels
        texts, codes = zip(*(chunk.cells(name).distinct() for name in self._names), strict=True)
        combinations, inverse = np.unique(np.array(codes).T, axis=0, return_inverse=True)
        ids = []
        for combination in combinations.tolist():
            values = [column[code] for column, code in zip(texts, combination, strict=True)]
            key = tuple(value and label_key(value, merge) for value in values)
            ids.append(self._segments.setdefault(key, len(self._labels)))
            if ids[-1] == MAX_SEGMENTS:
                raise PacelineError(
                    f"--by: {self._source} has more than {MAX_SEGMENTS:,} values of "
                    f"{quote_all(self._names)}. Name a column with fewer, such as one of ranges."
                )
            if ids[-1] == len(self._labels):
                self._labels.append(", ".join(MISSING if value is None else value for value in values))
                self._evaluators.append(Evaluator(self._postprocessor))
        return np.array(ids)[inverse.ravel()]


def score_input_segments(
    prepared: PreparedRows, split: str, evaluator: Evaluator, sample: ScoredBatch
) -> dict[str, dict[str, Values]]:
    """Return the scores of a split's sample for each value of the inputs with the fewest values."""
    blocks, rows = prepared.preprocessor.blocks(), sample.predicted.batch["rows"]
    perturber, profiles = Perturber(prepared.preprocessor), prepared.dataset.profile.columns
    few = [name for name in perturber.leading if profiles[name].distinct <= REPORTED_VALUES]
    few = sorted(few, key=lambda name: profiles[name].distinct)[: REPORTED_CELLS // len(rows)]
    batch = blocks.collator(prepared.arrays(split))(rows) if few else {}
    chosen: list[tuple[str, np.ndarray]] = []
    for name in few:
        keys = perturber.ordering_keys(name, batch)
        # A category's id 0 stands for any value that training lacked.
        members = [np.flatnonzero(keys == key) for key in np.unique(keys) if key or keys.dtype.kind == "f"]
        members = [positions for positions in members if len(positions) >= MIN_ROWS]
        if 1 < len(members) <= REPORTED_SEGMENTS - len(chosen):
            chosen += [(name, positions) for positions in sorted(members, key=len, reverse=True)]
    fetched = prepared.dataset.fetch(prepared.splits[split].table, (int(rows[at].min()) for _, at in chosen))
    by_column: dict[str, dict[str, Values]] = {}
    for name, at in chosen:
        label = fetched[int(rows[at].min())].shown(name, 60)[0] or MISSING
        by_column.setdefault(name, {})[label] = _add_headlines(
            {"rows": len(at)}, evaluator.postprocessor, sample, at, split, prepared.is_cross_validated(split)
        )
    for results in by_column.values():
        _mark_worse(list(results.values()), len(chosen))
    return by_column


def score_periods(prepared: PreparedRows, split: str, evaluator: Evaluator, sample: ScoredBatch) -> Analysis:
    """Return the time span of each scored split, and the scores of a split's sample by period."""
    is_date = prepared.dataset.profile.columns[str(prepared.config.data.time)].is_date

    def format_time(time: float) -> str:
        if not is_date:
            return f"{time:.10g}"
        return str(np.datetime64(int(time), "s")).replace("T", " ").removesuffix(":00").removesuffix(" 00:00")

    spans: dict[str, list[str]] = {}
    for name in {"valid", "test"} & prepared.splits.keys():
        times = prepared.units[prepared.splits[name].table].times
        if times is not None and np.isfinite(times := times[prepared.splits[name].rows]).all():
            spans[name] = [format_time(times.min()), format_time(times.max())]
    if split not in spans:
        return {"times": spans}
    all_times: Any = prepared.units[prepared.splits[split].table].times
    distinct, ranks = np.unique(all_times[sample.predicted.batch["rows"]], return_inverse=True)
    count = min(len(distinct), REPORTED_PERIODS, len(ranks) // MIN_ROWS)
    periods = {}
    for period in range(count if count > 1 else 0):
        at = np.flatnonzero(ranks * count // len(distinct) == period)
        scores = _add_headlines({"rows": len(at)}, evaluator.postprocessor, sample, at, split)
        periods[format_time(distinct[ranks[at].min()])] = scores
    return {"times": spans, "periods": periods}


def _add_headlines(
    result: Values,
    postprocessor: Postprocessor,
    sample: ScoredBatch,
    rows: np.ndarray,
    split: str,
    cross_validated: bool = False,
) -> Values:
    """Return a segment's result with headlines. Any scores that it lacks come from the sample's `rows`."""
    batch, headlines = sample.predicted.batch, []
    for name, results in sample.results.items():
        at = rows[results.labelled[rows]]
        labels = take_rows(of_column(batch, name), at)
        if not (weights := weights_of(labels)).any():
            continue
        decision, calibration = sample.decisions[name].only(at), postprocessor.head_calibrations[name]
        scored = ScoredRows(decision, labels, weights, results.row_score[at], None, calibration)
        estimates = postprocessor.preprocessor.heads[name].estimates(scored)
        measurable = {
            metric: estimate
            for metric, estimate in estimates.items()
            if min(map(np.count_nonzero, (weights, *estimate.denominator_weights))) >= MIN_DENOMINATOR
        }
        sampling = replace(sampling_of(batch, at, 1, cross_validated), share=len(rows) / result["rows"])
        margins = sampling.intervals(measurable, {})
        scores = result.get("heads", {}).get(name) or {metric: e.value for metric, e in estimates.items()}
        for metric in estimates:
            if (value := scores.get(metric)) is not None and math.isfinite(value):
                low = high = None
                if metric in margins and np.isfinite(margins[metric]).all():
                    low, high = value - margins[metric][0], value + margins[metric][1]
                    low = low if metric == "r2" else max(0.0, low)
                line = {"split": split, "head": name, "metric": metric, "value": value}
                headlines.append(line | {"low": low, "high": high, "baseline": None})
    return result | {"headlines": headlines, "worse": []}


def _mark_worse(results: list[Values], tests: int) -> None:
    """List under each segment's `worse` the scores that are below the other segments' by more than luck.

    A head's main metric is tested, and for two classes recall too, with Bonferroni's correction for `tests`
    segments. The others' mean is the reference, since ROC AUC is lower within each value of a useful column.
    """
    lines: dict[str, dict[str, list[Any]]] = {}
    for result in results:
        for line in result["headlines"]:
            if line["low"] is not None:
                lines.setdefault(line["head"], {}).setdefault(line["metric"], []).append((result, line))
    for head, by_metric in lines.items():
        metrics = {main_metric(by_metric), "recall" if "roc_auc" in by_metric else ""} & by_metric.keys()
        critical = NormalDist().inv_cdf(1 - 0.025 / (tests * len(lines) * max(1, len(metrics))))
        for metric in sorted(metrics):
            pairs = by_metric[metric]
            figures = [(result["rows"], line["value"], line["low"], line["high"]) for result, line in pairs]
            sizes, values, lows, highs = np.array(figures).T
            others, is_error = (sizes.sum() - sizes).clip(1), metric == "rmse"
            reference = (sizes @ values - sizes * values) / others
            squares = np.square(sizes * (highs - lows) / 2)
            margins = values - lows if is_error else highs - values
            errors = np.sqrt(np.square(margins) + (squares.sum() - squares) / others**2) / Z
            gaps = values - reference if is_error else reference - values
            min_gap = MIN_ERROR_GAP * reference if is_error else MIN_GAP
            is_worse = gaps > np.maximum(critical * errors, min_gap)
            for i in np.flatnonzero(is_worse & (sizes >= MIN_ROWS) & (others >= MIN_ROWS)).tolist():
                scores = {"value": float(values[i]), "others": float(reference[i])}
                pairs[i][0]["worse"].append({"head": head, "metric": metric} | scores)
