"""The `compare` command, which shows runs side by side and tests each against the first, row by row."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

import numpy as np

from paceline import storage
from paceline.config.data import Data
from paceline.config.user_config import IN_MEMORY, Values, flatten_settings, lookup, to_dotted_key
from paceline.errors import PacelineError
from paceline.families import family_of, open_model
from paceline.metrics import Evaluation
from paceline.metrics.intervals import Sampling, estimate_mean
from paceline.run.family import Family, RowScores
from paceline.run.identity import values_hash
from paceline.run.record import Measure, is_run, read_record

SIGNIFICANCE_LEVEL = 0.05
"""A gap is significant if its corrected p-value is below this."""
_ON_FILE_HINT = "Add --on FILE to score them on the same data."


class PairedTest(TypedDict):
    """A paired significance test of two runs on one metric. `real` says whether the gap is significant."""

    run: str
    against: str
    head: str | None
    measure: str
    pairs: int
    gap: float
    interval: list[float]
    p_value: float
    better: str | None
    real: bool


class Verdict(TypedDict):
    """The conclusion of all tests between two runs on one head."""

    run: str
    against: str
    head: str | None
    better: str | None
    wins: dict[str, list[str]]
    """For each of the two runs, this lists the metrics on which it is significantly better."""


class Comparison(TypedDict):
    """The result of `compare`: each run's scores, the settings that differ, and the paired tests."""

    runs: list[Values]
    settings: dict[str, list[Any]]
    tests: list[PairedTest]
    """These test each head's first metric, and `more_tests` test the others."""
    more_tests: list[PairedTest]
    verdicts: list[Verdict]
    last_is_better: bool
    """Whether the last run is better than the first on some head, and worse on none."""
    notes: list[str]


@dataclass(frozen=True)
class ComparedRun:
    """One of the compared runs, with its settings, overall scores and per-row scores."""

    name: str
    settings: Values
    run: Values = field(default_factory=dict)
    scores: Evaluation | None = None
    scored_on: str | None = None
    content: Any = None
    """This fingerprint is equal for two entries that scored the same data."""
    row_scores: dict[str | None, list[RowScores]] = field(default_factory=dict)

    @property
    def is_cross_validated(self) -> bool:
        return self.scored_on == "valid" and Data.model_validate(self.settings["data"]).is_cross_validated


def compare_runs(
    runs: Sequence[str], on: Any = None, trust_code: bool = False, overrides: Sequence[str] = ()
) -> Comparison:
    """Test each run against the first, on their held-out rows or on `on`, a file or an in-memory table."""
    if len(runs) < 2:
        raise PacelineError("There is one run, and nothing to compare it with. Name two or more.")
    file = on if isinstance(on, str | None) else IN_MEMORY
    if overrides and not file:
        raise PacelineError(
            "--query: it selects the rows of --on, which is not given. Name the database there."
        )
    if file == "-":
        raise PacelineError("--on: standard input can be read only once, and each run needs it. Name a file.")
    entries = [_read_entry(run, file) for run in runs]
    for i, entry in enumerate(entries):
        if any(entry.name == earlier.name for earlier in entries[:i]):
            entries[i] = replace(entry, name=f"{entry.name} ({i + 1})")
    if file:
        entries = [
            _score_on_data(entry, *open_model(run, overrides, trust_code), on, file)
            for entry, run in zip(entries, runs, strict=True)
        ]
    seen_ids, notes = _find_seen_rows(entries)
    first, by_head = entries[0], []
    for entry in entries[1:]:
        reason = _explain_incomparable(first, entry)
        entry_tests = [] if reason else _run_paired_tests(first, entry, seen_ids)
        if not entry_tests:
            cause = reason or _explain_missing_rows(first, entry, bool(file), bool(len(seen_ids)))
            notes.append(f"{entry.name} was not tested against {first.name}: {cause}".strip())
        by_head += entry_tests
    tests = _apply_holm_correction([head_tests[0][1] for head_tests in by_head])
    more_tests = _apply_holm_correction([test for head_tests in by_head for _, test in head_tests[1:]])
    verdicts = list(map(_decide_winner, by_head))
    winners = {verdict["better"] for verdict in verdicts if verdict["run"] == entries[-1].name}
    return {
        "runs": [
            {"run": e.name, "scored_on": e.scored_on, "scores": e.scores}
            | {key: e.run.get(key) for key in ("parameters", "steps", "seconds")}
            for e in entries
        ],
        "settings": _find_differing_settings([entry.settings for entry in entries]),
        "tests": tests,
        "more_tests": more_tests,
        "verdicts": verdicts,
        "last_is_better": winners - {None} == {entries[-1].name},
        "notes": notes,
    }


def _read_entry(run: str, on: str | None) -> ComparedRun:
    """Read a run's settings and stored held-out scores. A run without scores is accepted only with `on`."""
    location, name = storage.resolve(run), storage.redact(run)
    if not is_run(location) and storage.exists(storage.join(location, "model.json")):
        if not on:
            raise PacelineError(
                f"{name}: this is a model without its run, so it has no scores. {_ON_FILE_HINT}"
            )
        return ComparedRun(name, {})
    record = read_record(location)
    analysis = record.analysis
    if not analysis:
        if not on:
            raise PacelineError(
                f"{name}: this run has not finished. Repeat its train command, or add --on FILE to score its "
                "best model so far."
            )
        return ComparedRun(name, record.settings)
    split = next((split for split in ("test", "valid") if analysis["run"][split]), None)
    entry = ComparedRun(name, record.settings, analysis["run"], analysis["run"].get(split or ""), split)
    # Held-out text that has no file of its own is the tail of the training text.
    tail = record.contents.get("data.train"), lookup(record.settings, ("data", "valid"))
    content = values_hash(analysis.get("content") or record.contents.get(f"data.{split}", "")) or tail
    return replace(entry, content=content, row_scores=family_of(record.settings).stored_row_scores(analysis))


def _score_on_data(entry: ComparedRun, family: Family, model: Any, on: Any, file: str) -> ComparedRun:
    """Return `entry` with its model's scores on the data `on`, whose name is `file`."""
    scores, row_scores = family.score_rows(model, on)
    settings = entry.settings or {k: v for k, v in model.saved.settings.items() if k != "data"}
    entry = replace(entry, settings=settings, scores=scores, row_scores=row_scores)
    return replace(entry, scored_on=storage.redact(file), content=file)


def _find_seen_rows(entries: list[ComparedRun]) -> tuple[np.ndarray, list[str]]:
    """Return the rows that any model trained on, which every test leaves out, and notes that say so."""
    left_out, notes = np.empty(0, np.int64), []
    for entry in entries:
        seen = next((first.seen_ids for first, *_ in entry.row_scores.values()), None)
        if seen is not None and len(seen) and entry.content == entries[0].content:
            left_out = np.union1d(left_out, seen)
            notes.append(
                f"{entry.name} trained on {len(seen):,} of these rows, or on their near-duplicates or "
                "groups. They flatter its scores, and are left out of every test."
            )
        elif entry.scores and entry.scores.get("seen_rows", 0) is None:
            notes.append(f"{entry.name} has no record of its training rows, so these are taken to be new.")
    return left_out, notes


def _explain_missing_rows(
    first: ComparedRun, entry: ComparedRun, is_on_file: bool, lacks_seen_rows: bool
) -> str:
    if lacks_seen_rows and first.row_scores.keys() & entry.row_scores.keys():
        return "too few rows are new to every model. Name a file of new rows with --on."
    return f"they share no head of one type with scored rows in common. {'' if is_on_file else _ON_FILE_HINT}"


def _choose_language_metric(one: ComparedRun, other: ComparedRun) -> str:
    """Return the metric for comparing two language models: loss if their tokens match, else bits per byte."""
    assert one.scores and other.scores
    same_tokens = all(one.scores.get(key) == other.scores.get(key) for key in ("tokens", "unknown_rate"))
    return "loss" if same_tokens else "bits_per_byte"


def _explain_incomparable(one: ComparedRun, other: ComparedRun) -> str | None:
    """Return the reason why two runs' per-row scores cannot be paired, or None if they can."""
    for entry in (one, other):
        if "inputs" not in entry.settings:
            return f"{entry.name} came from `fit`, which records no score for each row."
        if not entry.row_scores:
            return f"{entry.name} scored no held-out data. {_ON_FILE_HINT}"
    if (None in one.row_scores) != (None in other.row_scores):
        return "only one of them is a language model."
    if one.content != other.content:
        return f"they scored different data, so their scores say little about each other. {_ON_FILE_HINT}"
    if None in one.row_scores:
        name = _choose_language_metric(one, other)
        if not all(any(m.measure.name == name for m in entry.row_scores[None]) for entry in (one, other)):
            return "they cut the text into different tokens, and one has no bits per byte to compare."
    return None


def _run_paired_tests(
    first: ComparedRun, entry: ComparedRun, seen_ids: np.ndarray
) -> list[list[tuple[Measure, PairedTest]]]:
    """Return the paired tests of `entry` against `first`, for each head and metric that they share."""
    by_head, cross_validated = [], first.is_cross_validated or entry.is_cross_validated
    for head, measures in entry.row_scores.items():
        if head is None:
            measures = [m for m in measures if m.measure.name == _choose_language_metric(first, entry)]
        tests, names = [], (entry.name, first.name, head)
        for candidate, baseline in itertools.product(measures, first.row_scores.get(head, [])):
            if baseline.measure == candidate.measure:
                unseen = np.where(np.isin(candidate.ids, seen_ids), np.nan, candidate.values)
                test = _run_paired_test(names, replace(candidate, values=unseen), baseline, cross_validated)
                if test:
                    tests.append((candidate.measure, test))
        if tests:
            by_head.append(tests)
    return by_head


def _run_paired_test(
    names: tuple[str, str, str | None], candidate: RowScores, baseline: RowScores, cross_validated: bool
) -> PairedTest | None:
    """Run a paired test on the rows that both runs scored, or return None if there are too few.

    `names` holds the run's name, the baseline run's name and the head. Significance is decided later.
    """
    run, against, head = names
    _, rows, base_rows = np.intersect1d(candidate.ids, baseline.ids, return_indices=True)
    finite = np.isfinite(candidate.values[rows]) & np.isfinite(baseline.values[base_rows])
    rows, base_rows = rows[finite], base_rows[finite]
    if not len(gains := _compute_row_gains(candidate, baseline, rows, base_rows)):
        return None
    cluster_ids = tuple([ids[rows] for ids in candidate.units] + [ids[base_rows] for ids in baseline.units])
    if cluster_ids and baseline.is_positive is not None and candidate.measure.by_row:
        gains = _correct_for_leverage(gains, baseline.is_positive[base_rows], cluster_ids)
    sampling = Sampling(cluster_ids, cross_validated=cross_validated)
    sign, gain = candidate.measure.sign, float(gains.mean())
    interval = _compute_interval(sign * gains, candidate.measure, sampling)
    if not all(map(math.isfinite, interval)):
        return None
    return {
        "run": run,
        "against": against,
        "head": head,
        "measure": candidate.measure.name,
        "pairs": len(gains),
        "gap": sign * gain + 0.0,
        "interval": interval,
        "p_value": sampling.p_value(gains),
        "better": run if gain > 0 else against,
        "real": False,
    }


def _compute_row_gains(
    candidate: RowScores, baseline: RowScores, rows: np.ndarray, base_rows: np.ndarray
) -> np.ndarray:
    """Return a difference for each shared row, such that their mean is the gain over the baseline run.

    `rows` and `base_rows` locate the shared rows in each run's scores. The baseline's weights apply to both.
    """
    values, baseline_values = candidate.values[rows], baseline.values[base_rows]
    weights = np.ones(len(base_rows)) if baseline.weights is None else baseline.weights[base_rows]
    if not weights.any():
        return np.empty(0)
    # Rounding differs between runtimes and thread counts, and often to one side. Treat that as a tie.
    is_tie = np.isclose(values, baseline_values, rtol=1e-4, atol=1e-5 * np.abs(baseline_values).mean())
    values = np.where(is_tie, baseline_values, values)
    if baseline.is_positive is None or not candidate.measure.by_row:
        return (values - baseline_values) * weights / weights.mean()
    is_positive = baseline.is_positive[base_rows]
    if not (weights[is_positive].any() and weights[~is_positive].any()):
        return np.empty(0)
    by_row = candidate.measure.by_row
    return by_row(values, is_positive, weights) - by_row(baseline_values, is_positive, weights)


def _correct_for_leverage(
    gains: np.ndarray, is_positive: np.ndarray, cluster_ids: tuple[np.ndarray, ...]
) -> np.ndarray:
    """Spread the gains about their mean as the jackknife would, for a metric that averages within each class.

    A unit that holds much of a class pulls that class's mean towards itself, which hides its deviation.
    """
    classes = is_positive.astype(np.int64)
    cells = [2 * ids + classes for ids in cluster_ids]
    leverage = np.max([np.bincount(cell)[cell] for cell in cells], 0) / np.bincount(classes)[classes]
    deviations = (gains - gains.mean()) / (1 - leverage).clip(0.1)
    return gains.mean() + deviations - deviations.mean()


def _decide_winner(tests: list[tuple[Measure, PairedTest]]) -> Verdict:
    """Decide which of two runs is better on one head, from the tests of all its metrics.

    The first metric, such as accuracy, can depend on a movable threshold. If there are other metrics, a
    win on the first alone therefore decides nothing.
    """
    first = tests[0][1]
    names = first["run"], first["against"]
    wins = {name: [test["measure"] for _, test in tests if test["better"] == name] for name in names}
    deciding = [test["better"] for measure, test in tests if measure.decides and test["real"]]
    ahead = [name for name in names if wins[name]]
    is_clear = len(ahead) == 1 and (len(tests) == 1 or wins[ahead[0]] != [first["measure"]])
    better = ahead[0] if is_clear else None
    if deciding:
        better = deciding[0]
    return {"run": names[0], "against": names[1], "head": first["head"], "better": better, "wins": wins}


def _compute_interval(gaps: np.ndarray, measure: Measure, sampling: Sampling) -> list[float]:
    """Return the confidence interval of the mean of the per-row gaps.

    For a right-or-wrong metric, one pseudo-pair is added in each direction, which keeps the interval from
    being too narrow when few rows differ.
    """
    bound = 1.0 if measure.is_hit else math.inf
    if measure.is_hit:
        gaps = np.append(gaps, [-1, 1])
        cluster_ids = tuple(np.append(ids, ids.max() + np.array([1, 2])) for ids in sampling.clusterings)
        sampling = replace(sampling, clusterings=cluster_ids)
    half_width = sampling.interval(estimate_mean(gaps), baseline=0.0)[0]
    return (gaps.mean() + np.array([-half_width, half_width])).clip(-bound, bound).tolist()


def _apply_holm_correction(tests: list[PairedTest]) -> list[PairedTest]:
    """Apply Holm's correction to the tests' p-values in place, and mark the significant tests.

    Among many heads and runs, some gap would pass an uncorrected test by luck.
    """
    adjusted = 0.0
    for rank, test in enumerate(sorted(tests, key=lambda test: test["p_value"])):
        adjusted = min(1.0, max(adjusted, test["p_value"] * (len(tests) - rank)))
        test["p_value"], test["real"] = adjusted, adjusted < SIGNIFICANCE_LEVEL
        if not test["real"]:
            test["better"] = None
    return tests


def _find_differing_settings(settings: list[Values]) -> dict[str, list[Any]]:
    """Return the runs' values for each setting that differs, within the sections that all runs have.

    A setting that differs only because one run's `type` lacks it is left out.
    """
    shared = [section for section in settings[0] if all(section in run_settings for run_settings in settings)]
    flat_settings = [
        flatten_settings({section: run_settings[section] for section in shared}) for run_settings in settings
    ]
    values = {key: [flat.get(key) for flat in flat_settings] for flat in flat_settings for key in flat}
    differing = {key: by_run for key, by_run in values.items() if any(value != by_run[0] for value in by_run)}
    return {
        to_dotted_key(key): by_run
        for key, by_run in differing.items()
        if len({repr(flat[key]) for flat in flat_settings if key in flat}) > 1
        or not any((*key[:n], "type") in differing and (*key[:n], "type") != key for n in range(1, len(key)))
    }
