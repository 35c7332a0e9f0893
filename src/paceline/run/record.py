"""What a run's folder says about the run."""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

from paceline import storage
from paceline.config.user_config import Key, Values
from paceline.engine.records import Logged, Record
from paceline.errors import PacelineError, require_format
from paceline.run.folder import ANALYSIS, CONFIG, IDENTITY, LOG, RESULT

FORMAT = 3
_LEADING = ("roc_auc", "accuracy", "micro_f1", "rmse", "rouge_1")


@dataclass(frozen=True)
class Measure:
    """What each row's merit stands for."""

    name: str
    sign: int = 1
    """Turns a merit, of which more is better, into that."""
    is_hit: bool = False
    """Whether a merit is 0 or 1."""
    by_row: Callable[..., Any] | None = None
    """Where it is no mean of merits: from those, the classes and the weights, to values whose mean it is."""
    decides: bool = False
    """Whether a real gap in it settles which model is better, whatever the others say."""


class Example(TypedDict, total=False):
    row: int
    place: str
    truth: str
    predicted: Any
    confidence: float | None
    inputs: dict[str, str]
    thumbnails: list[str]


class HeadDetails(TypedDict, total=False):
    type: str
    examples: list[Example]
    rows: list[int]
    merits: list[float]
    compared: dict[str, list[float]]
    intervals: dict[str, list[float]]
    """How far each score's interval reaches down and up."""
    baseline: dict[str, float]
    trivial: str
    """What the baseline does."""
    baselines: dict[str, dict[str, float]]
    """For a number in time: the scores of each naive forecast, strongest first, by what it does."""
    series: list[str]
    """The columns that tell those forecasts' series apart."""
    classes: list[str]
    counts: dict[str, list[float]]
    confusion: list[list[int]]
    calibration: list[list[float]]
    coverage: list[list[float]]
    abstaining: list[list[float]]
    points: list[list[float]]
    residuals: dict[str, list[float]]
    positive: str
    ranking: list[list[float]]
    """Points of the rate of false positives, the recall and the precision."""
    thresholds: dict[str, list[float]]
    """By setting: the chance, the share of rows that reach it, the precision, the recall and the F1."""


class Effect(TypedDict, total=False):
    values: list[str]
    predictions: list[float]
    """The mean when every row has that value."""
    chance_of: str | None


class Importance(TypedDict):
    rows: int
    loss: float
    importance: dict[str, float]
    """The rise in that loss when each input is shuffled, from the largest down."""
    standard_errors: dict[str, float]
    effects: dict[str, Effect]


class Attended(TypedDict):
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
    """Of the scores that belong to no one head."""
    valid: "Analysis"
    """Where the rest is about the test file: the intervals and baselines of the validation scores."""
    doubted: dict[str, list[Example]]
    importance: dict[str, Importance]
    attention: list[Attended]
    unigram_loss: float
    block_losses: list[float]
    block_bits: list[float]
    surprise: list[list[Any]]
    samples: list[str]


@dataclass(frozen=True)
class RunRecord:
    location: str
    settings: Values
    contents: dict[str, str]
    """The hashes of its data."""
    analysis: Analysis
    """Empty until the run has finished."""
    stated: list[Key]
    """The keys that the user gave."""

    def config_text(self) -> str:
        return storage.read(storage.join(self.location, CONFIG)).decode(errors="replace")

    def log(self) -> list[Record]:
        lines, entries = [], []
        with contextlib.suppress(storage.NotFound):
            lines = storage.read(storage.join(self.location, LOG)).splitlines()
        for line in lines:
            with contextlib.suppress(ValueError):  # a run that is going may be in the middle of a line
                entries.append(json.loads(line))
        return [e for e in entries if isinstance(e, Mapping) and {"step", "split", "metrics"} <= e.keys()]  # type: ignore[misc]


def by_head(members: Mapping[str, Values]) -> Iterator[tuple[str, str, float, Values]]:
    """For each head of a blend and each member that serves it: their names, its weight and its account."""
    for head in dict.fromkeys(head for own in members.values() for head in own["weights"]):
        yield from (
            (head, name, own["weights"][head], own) for name, own in members.items() if head in own["weights"]
        )


def flat_scores(result: Mapping[str, Any]) -> Logged:
    """Named as in `metrics.jsonl`."""
    result = dict(result)
    heads = result.pop("heads") if isinstance(result.get("heads"), dict) else {}
    return {f"{head}/{name}": value for head, own in heads.items() for name, value in own.items()} | result


def leading_metric(scores: Mapping[str, Any]) -> str:
    """The one that says the most about a head."""
    return next((metric for metric in _LEADING if scores.get(metric) is not None), "loss")


def is_run(location: str) -> bool:
    return storage.exists(storage.join(location, IDENTITY))


def read_record(location: str, analysis: Analysis | None = None) -> RunRecord:
    """`analysis` is for a run that is finishing now."""
    if not is_run(location):
        cause = (
            "it holds no run.json, so it is not a run"
            if storage.exists(location)
            else "there is no such folder"
        )
        raise PacelineError(f"{storage.redact(location)}: {cause}. Give the folder that `train` wrote to.")
    identity = _read(location, IDENTITY, "settings", "contents")
    # While a run is being extended it has no result, and its analysis is that of the earlier end.
    if analysis is None and all(storage.exists(storage.join(location, n)) for n in (RESULT, ANALYSIS)):
        analysis = _read(location, ANALYSIS, "run", "seconds", "machine", "versions")
    stated = [tuple(key) for key in identity.get("stated", [])]
    return RunRecord(location, identity["settings"], identity["contents"], analysis or {}, stated)


def _read(location: str, name: str, *keys: str) -> Any:
    place = storage.redact(location)
    with contextlib.suppress(ValueError, KeyError, TypeError):
        content = json.loads(storage.read(storage.join(location, name)))
        require_format(content["format"], FORMAT, place, name)
        if all(isinstance(content[key], dict) for key in keys):
            return content
    raise PacelineError(f"{place}: {name} is damaged. Restore it from a copy, or train the run again.")
