"""The headline scores, each with its interval and the trivial baseline, and the table of all scores."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from paceline.config.user_config import Values
from paceline.engine.records import Logged, Record
from paceline.metrics import Evaluation
from paceline.metrics.intervals import Sampling, of_mean
from paceline.report.figures import (
    SHARES,
    duration,
    exp,
    is_finite,
    meaning,
    score,
    separating_reach,
    supported,
    title,
)
from paceline.run.record import Analysis, by_head, flat_scores, leading_metric

SPLITS = {"valid": "validation", "test": "test", "train": "training", "untuned": "validation, untuned"}
_OF_POSITIVE = ("average_precision", "precision", "recall", "f1")
_HEADLINES = (
    "accuracy",
    "micro_f1",
    "macro_f1",
    "roc_auc",
    *_OF_POSITIVE,
    "rmse",
    "mae",
    "r2",
    "rouge_1",
    "rouge_l",
)
_NOT_SCORES = ("rows", "unseen", "seen_rows", "related_rows", "threshold")
_BOUNDED = {*SHARES, "roc_auc", "average_precision", "rouge_1", "rouge_l"}


@dataclass(frozen=True)
class Headline:
    head: str
    metric: str
    value: float
    interval: tuple[float, float] | None = None
    baseline: float | None = None
    trivial: str = ""
    """What the baseline does."""

    @property
    def reach(self) -> float | None:
        return (self.interval[1] - self.interval[0]) / 2 if self.interval else None

    def beats_baseline(self, value: float) -> bool:
        if self.baseline is None:
            return True
        return value > self.baseline if self.metric in (*_BOUNDED, "r2") else value < self.baseline

    def shown(self, value: float) -> str:
        return supported(
            value, separating_reach(self.value, self.baseline, self.reach), self.metric in SHARES
        )


def results(analysis: Analysis, log: list[Record]) -> dict[str, Logged]:
    """Flat scores by split. For a run that has not finished, those of its last validation."""
    if not analysis:
        return {entry["split"]: entry["metrics"] for entry in log if entry["split"] == "valid"}
    splits = ("untuned", "valid", "test")
    return {split: flat_scores(own) for split in splits if (own := analysis["run"].get(split))}


def score_table(by_split: dict[str, Logged]) -> list[list[str]]:
    """The head, the metric, a value for each split, and what it means."""
    rows = []
    for key in dict.fromkeys(key for flat in by_split.values() for key in flat):
        head, _, metric = key.rpartition("/")
        values = [flat.get(key) for flat in by_split.values()]
        repeats = head and metric == "rows" and values == [flat.get("rows") for flat in by_split.values()]
        if any(map(is_finite, values)) and not repeats and (metric != "unseen" or any(values)):
            rows.append([head, title(metric), *(score(metric, value) for value in values), meaning(metric)])
    return rows


def member_table(run: Values) -> list[list[str]]:
    rows = []
    for head, name, weight, own in by_head(run.get("members") or {}):
        scores = own["valid"]["heads"][head]
        metric = leading_metric(scores)
        shown = [title(metric), score(metric, scores[metric]), score("loss", scores["loss"])]
        rows.append([head, name, f"{weight:.0%}", *shown, duration(own["seconds"])])
    return rows


def headlines(flat: Logged, analysis: Analysis) -> list[Headline]:
    if "tokens" in flat and "perplexity" in flat:
        return _of_language(flat, analysis)
    found = []
    for key, value in flat.items():
        head, _, metric = key.rpartition("/")
        if head and metric in _HEADLINES and is_finite(value):
            details = analysis.get("heads", {}).get(head, {})
            reach, baseline = (
                details.get("intervals", {}).get(metric),
                details.get("baseline", {}).get(metric),
            )
            trivial = (
                f'always "{details.get("positive")}"'
                if metric in _OF_POSITIVE
                else details.get("trivial", "")
            )
            found.append(_headline(head, metric, value, reach, baseline, trivial))
    if is_finite(share := flat.get("all_right")):
        found.append(_headline("", "all_right", share, analysis.get("intervals", {}).get("all_right")))
    plain = [
        (key, value)
        for key, value in flat.items()
        if is_finite(value) and key.rpartition("/")[2] not in _NOT_SCORES
    ]
    return found or [_headline("", key, value) for key, value in plain[:6]]


def headline_records(by_split: Mapping[str, Evaluation | None], analysis: Analysis) -> list[Values]:
    """Return the headlines of each scored split as JSON. `analysis` is that of the last."""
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


def leading(flat: Logged, analysis: Analysis) -> list[Headline]:
    """For each head, the one that says the most about it."""
    by_head: dict[str, dict[str, Headline]] = {}
    for line in headlines(flat, analysis):
        by_head.setdefault(line.head, {})[line.metric] = line
    return [own.get(leading_metric(own)) or next(iter(own.values())) for own in by_head.values()]


def _of_language(flat: Logged, analysis: Analysis) -> list[Headline]:
    blocks, loss = analysis.get("block_losses") or [], flat["loss"]
    if not is_finite(loss):
        return []
    is_measured = len(blocks) > 1 and all(map(is_finite, blocks))
    reach = Sampling().interval(of_mean(np.array(blocks)))[0] if is_measured else np.nan
    unigrams, trivial = analysis.get("unigram_loss"), "each token by its frequency"
    reaches = [exp(loss) - exp(loss - reach), exp(loss + reach) - exp(loss)]
    found = [
        _headline("", "perplexity", exp(loss), reaches, exp(unigrams), trivial),
        _headline("", "loss", loss, [reach, reach], unigrams, trivial),
    ]
    if is_finite(bits := flat.get("bits_per_byte")) and loss:
        scale = bits / loss
        found.append(
            _headline("", "bits_per_byte", bits, [reach * scale] * 2, unigrams and unigrams * scale, trivial)
        )
    return found


def _headline(
    head: str, metric: str, value: float, reach: Any = None, baseline: Any = None, trivial: str = ""
) -> Headline:
    interval = None
    if reach and all(map(is_finite, reach)):
        low = value - reach[0] if metric == "r2" else max(0.0, value - reach[0])
        interval = low, min(1.0, value + reach[1]) if metric in (*_BOUNDED, "r2") else value + reach[1]
    return Headline(
        head, metric, value, interval, *((baseline, trivial) if is_finite(baseline) else (None, ""))
    )
