"""Reading the settings, metrics log and analysis that a run folder holds."""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict, cast

from paceline import storage
from paceline.config.user_config import Key, Values
from paceline.engine.records import Logged, Record
from paceline.errors import PacelineError, require_format
from paceline.run.folder import ANALYSIS, CONFIG, IDENTITY, LOG, MODEL, RESULT
from paceline.run.saved import BASELINES, SCORES, SavedModel

FORMAT = 3
_MAIN_METRICS = ("mase", "roc_auc", "accuracy", "micro_f1", "f1", "rmse", "rouge_1")


@dataclass(frozen=True)
class Measure:
    """The metric that a set of per-row scores stands for."""

    name: str
    sign: int = 1
    """The factor that turns a row score, for which higher is better, into the metric."""
    is_hit: bool = False
    """Whether each row score is 0 or 1."""
    by_row: Callable[..., Any] | None = None
    """For a metric that is no mean of row scores, maps scores, classes and weights to values to average."""
    decides: bool = False
    """Whether a significant difference in this metric alone settles which model is better."""


class Example(TypedDict, total=False):
    """One row and its prediction, as the report shows them."""

    row: int
    place: str
    truth: str
    predicted: Any
    confidence: float | None
    inputs: dict[str, str]
    thumbnails: list[str]
    files: list[str]
    """The paths of its images, where its cells name them."""
    highlighted: list[list[tuple[str, str, bool]]]
    """The text with its true and its predicted spans: pieces, each with any label and whether it is wrong."""


class Plot(TypedDict):
    """A series' recent history and its forecast. Each backtest has the index of its first step."""

    title: str
    times: list[str]
    history: list[float | None]
    backtests: list[tuple[int, list[float]]]
    forecast: list[float]
    low: list[float]
    high: list[float]


class HeadDetails(TypedDict, total=False):
    """The data behind one head's section of the report."""

    type: str
    examples: list[Example]
    rows: list[int]
    merits: list[float]
    """The score of each row in `rows`, for paired comparisons between models."""
    compared: dict[str, list[float]]
    intervals: dict[str, list[float]]
    """How far each metric's confidence interval extends below and above it."""
    baseline: dict[str, float]
    trivial: str
    """A description of what the baseline predicts."""
    baselines: dict[str, dict[str, float]]
    """For a time series: the metrics of each naive forecast, strongest first, keyed by its description."""
    series: list[str]
    """The columns that tell those forecasts' series apart."""
    horizon: int
    """If the rows look like regular series, a number of steps that would be usual to forecast."""
    by_horizon: list[Values]
    worst_series: list[Values]
    plots: list[Plot]
    classes: list[str]
    counts: dict[str, list[float]]
    confusion: list[list[int]]
    calibration: list[list[float]]
    coverage: list[list[float]]
    abstaining: list[list[float]]
    points: list[list[float]]
    worst_points: int
    """If `points` are a sample, they include this many of the largest errors."""
    residuals: dict[str, list[float]]
    """A histogram of the prediction minus the true value."""
    positive: str
    ranking: list[list[float]]
    """Points on the ROC and precision-recall curves: false positive rate, recall and precision."""
    thresholds: dict[str, list[float]]
    """For each threshold setting: its probability, the share predicted positive, precision, recall and F1."""
    lift: list[dict[str, float]]


class Effect(TypedDict, total=False):
    """The partial dependence of a prediction on one input."""

    values: list[str]
    predictions: list[float]
    """The mean prediction when every row is given each of the values."""
    chance_of: str | None


class Importance(TypedDict):
    """The permutation importance of each input for one head."""

    rows: int
    loss: float
    importance: dict[str, float]
    """The rise in that loss when each input is shuffled, from the largest down."""
    standard_errors: dict[str, float]
    effects: dict[str, Effect]


class AttentionExample(TypedDict):
    """The attention weights over one row's text."""

    place: str
    sentences: list[Any]


class Analysis(TypedDict, total=False):
    """The content of `analysis.json`. The session writes the first part, and the family the rest."""

    format: int
    run: Values
    best_step: int | None
    seconds: dict[str, float]
    machine: Values
    versions: dict[str, str]

    split: str
    content: str
    train_rows: int
    seen_rows: list[int]
    """The scored rows that the model trained on, with their near-duplicates and groups."""
    warnings: list[Values]
    heads: dict[str, HeadDetails]
    intervals: dict[str, list[float]]
    """The confidence intervals of the metrics that belong to no single head."""
    valid: "Analysis"
    """The intervals and baselines of the validation metrics, when the rest describes the test file."""
    doubted: dict[str, list[Example]]
    importance: dict[str, Importance]
    segments: dict[str, dict[str, Values]]
    """For some columns, the scores of each value's rows."""
    periods: dict[str, Values]
    """With `data.time`, the scores of each period, keyed by its start."""
    times: dict[str, list[str]]
    """With `data.time`, the first and last time of each scored split."""
    attention: list[AttentionExample]
    unigram_loss: float
    block_losses: list[float]
    block_bits: list[float]
    surprise: list[list[Any]]
    samples: list[str]


@dataclass(frozen=True)
class RunRecord:
    """The settings and analysis of a run, as read from its folder."""

    location: str
    settings: Values
    contents: dict[str, str]
    """The hashes of its data."""
    analysis: Analysis
    """The content of `analysis.json`, which is empty until the run has finished."""
    stated: list[Key]
    """The keys that the user gave."""

    def config_text(self) -> str:
        return storage.read(storage.join(self.location, CONFIG)).decode(errors="replace")

    def log(self) -> list[Record]:
        """Return the valid records of `metrics.jsonl`."""
        lines, entries = [], []
        with contextlib.suppress(storage.NotFound):
            lines = storage.read(storage.join(self.location, LOG)).splitlines()
        for line in lines:
            with contextlib.suppress(ValueError):  # a live run may be in the middle of writing a line
                entries.append(json.loads(line))
        return [e for e in entries if isinstance(e, Mapping) and {"step", "split", "metrics"} <= e.keys()]  # type: ignore[misc]


def member_weights_by_head(members: Mapping[str, Values]) -> Iterator[tuple[str, str, float, Values]]:
    """Yield (head, member, weight, member's summary) for each head and each member that predicts it."""
    for head in dict.fromkeys(head for summary in members.values() for head in summary["weights"]):
        for name, summary in members.items():
            if head in summary["weights"]:
                yield head, name, summary["weights"][head], summary


def flat_scores(result: Mapping[str, Any]) -> Logged:
    """Flatten an evaluation into the `HEAD/METRIC` names that `metrics.jsonl` uses."""
    result = dict(result)
    heads = result.pop("heads") if isinstance(result.get("heads"), dict) else {}
    flat = {f"{head}/{name}": value for head, metrics in heads.items() for name, value in metrics.items()}
    return {name: value for name, value in flat.items() if not isinstance(value, dict)} | result


def keep_headlines(analysis: Analysis) -> Analysis:
    """Return only the confidence intervals and baselines of an analysis, which hold nothing of any row."""
    kept = ("type", "intervals", "baseline", "trivial", "positive")
    heads = {
        name: {key: value for key, value in head.items() if key in kept}
        for name, head in analysis.get("heads", {}).items()
    }
    shared = {k: v for k, v in analysis.items() if k in ("intervals", "unigram_loss", "block_losses")}
    return cast(Analysis, shared | {"heads": heads})


def forecast_breakdowns(analysis: Analysis) -> Values:
    """Return a forecast's scores by horizon and for its worst series. Other models have neither."""
    heads, parts = analysis.get("heads", {}), ("by_horizon", "worst_series")
    return {key: value for head in heads.values() for key, value in head.items() if key in parts}


def segment_scores(analysis: Analysis) -> Values:
    """Return the scores by segment of an evaluation under `by`, or nothing if none were asked for."""
    return {"by": next(iter(analysis["segments"].values()))} if "segments" in analysis else {}


def main_metric(scores: Mapping[str, Any]) -> str:
    """Return the name of the most informative metric among a head's `scores`."""
    return next((metric for metric in _MAIN_METRICS if scores.get(metric) is not None), "loss")


def is_run(location: str) -> bool:
    return storage.exists(storage.join(location, IDENTITY))


def read_record(location: str, analysis: Analysis | None = None) -> RunRecord:
    """Read a run's record from its folder. A run that is finishing now passes its `analysis` directly."""
    if not is_run(location):
        exists = storage.exists(location)
        cause = "it holds no run.json, so it is not a run" if exists else "there is no such folder"
        raise PacelineError(f"{storage.redact(location)}: {cause}. Give the folder that `train` wrote to.")
    identity = _read(location, IDENTITY, "settings", "contents")
    # While a run is being extended it has no result, and its analysis is that of the earlier end.
    if analysis is None and all(storage.exists(storage.join(location, n)) for n in (RESULT, ANALYSIS)):
        analysis = _read(location, ANALYSIS, "run", "seconds", "machine", "versions")
    user_keys = [tuple(key) for key in identity.get("stated", [])]
    return RunRecord(location, identity["settings"], identity["contents"], analysis or {}, user_keys)


def read_baselines(saved: SavedModel) -> Analysis:
    """Return the intervals and baselines of an export, or of a model that is still in its run's folder."""
    if BASELINES in saved.files:
        return json.loads(saved.files[BASELINES])
    if storage.name_of(saved.location) == MODEL:
        with contextlib.suppress(PacelineError):
            analysis = read_record(storage.parent(saved.location)).analysis
            scores = {split: analysis["run"][split] for split in ("valid", "test") if analysis}
            # A model of 0.1.0 does not hold its scores either.
            return keep_headlines(analysis) | ({} if SCORES in saved.files else {"run": scores})
    return {}


def _read(location: str, name: str, *keys: str) -> Any:
    """Read one of a run's JSON files, and check its format and that each of `keys` holds a mapping."""
    place = storage.redact(location)
    with contextlib.suppress(ValueError, KeyError, TypeError):
        content = json.loads(storage.read(storage.join(location, name)))
        require_format(content["format"], FORMAT, place, name)
        if all(isinstance(content[key], dict) for key in keys):
            return content
    raise PacelineError(f"{place}: {name} is damaged. Restore it from a copy, or train the run again.")
