"""Build the headline metrics, with their confidence intervals and baselines, and the table of all metrics."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from paceline.config.user_config import Values
from paceline.engine.records import Logged, Record
from paceline.metrics import Evaluation
from paceline.metrics.intervals import Sampling, estimate_mean
from paceline.report import figures
from paceline.report.figures import HIGHER_IS_BETTER, exp, is_finite, meaning, score, title
from paceline.run.record import Analysis, flat_scores, main_metric, member_weights_by_head

SPLITS = {"valid": "validation", "test": "test", "train": "training", "untuned": "validation, untuned"}
_POSITIVE_CLASS_METRICS = ("average_precision", "precision", "recall", "f1")
_REGRESSION_METRICS = {"rmse", "mae", "mase", "wape", "bias", "coverage"}
_HEADLINE_METRICS = {*HIGHER_IS_BETTER, *_REGRESSION_METRICS} - {"all_right", "exact_match"}
_NOT_SCORES = ("rows", "series", "unseen", "seen_rows", "related_rows", "threshold")


@dataclass(frozen=True)
class Headline:
    """A headline is one metric of one target, with its confidence interval and a naive baseline's score."""

    head: str
    metric: str
    value: float
    interval: tuple[float, float] | None = None
    baseline: float | None = None
    baseline_name: str = ""
    """This describes what the baseline predicts."""

    @property
    def margin(self) -> float | None:
        """Return the margin of error, which is half the width of the confidence interval."""
        return (self.interval[1] - self.interval[0]) / 2 if self.interval else None

    def beats_baseline(self, value: float) -> bool:
        if self.baseline is None:
            return True
        return value > self.baseline if self.metric in HIGHER_IS_BETTER else value < self.baseline

    @property
    def verdict(self) -> str:
        """Say whether the whole confidence interval beats the baseline."""
        if not self.beats_baseline(self.value):
            return "no better than the baseline"
        is_clear = all(map(self.beats_baseline, self.interval or ()))
        return f"{'' if is_clear else 'not '}{'clearly ' * bool(self.interval)}better than the baseline"

    def format(self, value: float) -> str:
        """Format a value of this metric, with enough digits to tell the score from the baseline."""
        margin = figures.distinguishing_margin(self.value, self.baseline, self.margin)
        return figures.format_with_margin(value, margin, self.metric in figures.FRACTION_METRICS)

    def format_interval(self) -> str:
        return " to ".join(map(self.format, self.interval or ()))


def metrics_by_split(analysis: Analysis, log: list[Record]) -> dict[str, Logged]:
    """Return each split's flattened metrics. For an unfinished run, return those of its last validation."""
    if not analysis:
        return {entry["split"]: entry["metrics"] for entry in log if entry["split"] == "valid"}
    splits = ("untuned", "valid", "test")
    return {split: flat_scores(evaluation) for split in splits if (evaluation := analysis["run"].get(split))}


def score_table(by_split: dict[str, Logged], settings: Values) -> list[list[str]]:
    """Return a row for each metric: the head, the metric's name, its value in each split, and its meaning."""
    rows, row_counts = [], [metrics.get("rows") for metrics in by_split.values()]
    for key in dict.fromkeys(key for metrics in by_split.values() for key in metrics):
        head, _, metric = key.rpartition("/")
        values = [metrics.get(key) for metrics in by_split.values()]
        is_redundant = head and metric == "rows" and values == row_counts
        if any(map(is_finite, values)) and not is_redundant and (metric != "unseen" or any(values)):
            name = f"Loss ({figures.describe_loss(settings, head)})" if metric == "loss" else title(metric)
            rows.append([head, name, *(score(metric, value) for value in values), meaning(metric)])
    return rows


def member_tables(run: Values) -> dict[str, list[list[str]]]:
    """Return for each target a row for each ensemble model, with its weight, its own score and its time."""
    rows = defaultdict(list)
    for head, name, weight, member in member_weights_by_head(run.get("members") or {}):
        scores = member["valid"]["heads"][head]
        metric = main_metric(scores)
        alone = f"{title(metric)} {score(metric, scores.get(metric))}"
        rows[head].append([name, f"{weight:.0%}", alone, figures.duration(member["seconds"])])
    return rows


def headlines(metrics: Logged, analysis: Analysis) -> list[Headline]:
    """Return the metrics to feature. If no standard metric is present, return up to six of the others."""
    if "tokens" in metrics and "perplexity" in metrics:
        return _build_language_headlines(metrics, analysis)
    found = []
    for key, value in metrics.items():
        head, _, metric = key.rpartition("/")
        if head and metric in _HEADLINE_METRICS and is_finite(value):
            details = analysis.get("heads", {}).get(head, {})
            margins = details.get("intervals", {}).get(metric)
            baseline = details.get("baseline", {}).get(metric)
            baseline_name = details.get("trivial", "")
            if metric in _POSITIVE_CLASS_METRICS:
                baseline_name = f'always "{details.get("positive")}"'
            found.append(_build_headline(head, metric, value, margins, baseline, baseline_name))
    if is_finite(exact_match := metrics.get("all_right")):
        margins = analysis.get("intervals", {}).get("all_right")
        found.append(_build_headline("", "all_right", exact_match, margins))
    fallback = [
        Headline("", key, value)
        for key, value in metrics.items()
        if is_finite(value) and key.rpartition("/")[2] not in _NOT_SCORES
    ]
    return found or fallback[:6]


def order_for_reading(lines: list[Headline]) -> list[Headline]:
    """Put the accuracy of two classes last, and drop their macro F1. A rare class makes both look good."""
    heads, binary = [line.head for line in lines], {line.head for line in lines if line.metric == "roc_auc"}
    kept = [line for line in lines if not (line.head in binary and line.metric == "macro_f1")]
    return sorted(kept, key=lambda x: (heads.index(x.head), x.head in binary and x.metric == "accuracy"))


def headline_records(by_split: Mapping[str, Evaluation | None], analysis: Analysis) -> list[Values]:
    """Return the headlines of each scored split as JSON. `analysis` belongs to the last of those splits."""
    scored = {split: scores for split, scores in by_split.items() if scores}
    return [
        {"split": split, "head": line.head or None, "metric": line.metric, "value": line.value}
        | dict(zip(("low", "high"), line.interval or (None, None), strict=True))
        | {"baseline": line.baseline}
        for split, scores in scored.items()
        for line in headlines(
            flat_scores(scores), analysis if split == [*scored][-1] else analysis.get("valid", {})
        )
    ]


def main_headlines(metrics: Logged, analysis: Analysis) -> list[Headline]:
    """Return the most informative headline of each target."""
    by_head: dict[str, dict[str, Headline]] = {}
    for line in headlines(metrics, analysis):
        by_head.setdefault(line.head, {})[line.metric] = line
    return [
        by_metric.get("perplexity") or by_metric.get(main_metric(by_metric)) or next(iter(by_metric.values()))
        for by_metric in by_head.values()
    ]


def _build_language_headlines(metrics: Logged, analysis: Analysis) -> list[Headline]:
    """Return a language model's perplexity, loss and bits per byte, each with a unigram baseline."""
    block_losses, loss = analysis.get("block_losses") or [], metrics["loss"]
    if not is_finite(loss):
        return []
    is_measured = len(block_losses) > 1 and all(map(is_finite, block_losses))
    margin = Sampling().interval(estimate_mean(np.array(block_losses)))[0] if is_measured else np.nan
    unigram_loss, baseline_name = analysis.get("unigram_loss"), "each token by its frequency"
    perplexity_margins = [exp(loss) - exp(loss - margin), exp(loss + margin) - exp(loss)]
    found = [
        _build_headline("", "perplexity", exp(loss), perplexity_margins, exp(unigram_loss), baseline_name),
        _build_headline("", "loss", loss, [margin, margin], unigram_loss, baseline_name),
    ]
    if is_finite(bits := metrics.get("bits_per_byte")) and loss:
        scale = bits / loss
        margins, baseline = [margin * scale] * 2, unigram_loss and unigram_loss * scale
        found.append(_build_headline("", "bits_per_byte", bits, margins, baseline, baseline_name))
    return found


def _build_headline(
    head: str, metric: str, value: float, margins: Any, baseline: Any = None, baseline_name: str = ""
) -> Headline:
    """Build a headline whose interval spans `margins` below and above `value`, within the metric's range."""
    interval = None
    if margins and all(map(is_finite, margins)):
        low = value - margins[0] if metric in ("r2", "bias") else max(0.0, value - margins[0])
        high = value + margins[1]
        interval = low, min(1.0, high) if metric in (*HIGHER_IS_BETTER, "coverage") else high
    if not is_finite(baseline):
        return Headline(head, metric, value, interval)
    return Headline(head, metric, value, interval, baseline, baseline_name)
