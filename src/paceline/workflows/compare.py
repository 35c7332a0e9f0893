"""The `compare` verb: runs side by side, and a paired test of each against the first."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

import numpy as np

from paceline import storage
from paceline.config.data import Data
from paceline.config.user_config import IN_MEMORY, Values, dotted, flattened, lookup
from paceline.errors import PacelineError
from paceline.families import family_of, open_model
from paceline.metrics import Evaluation
from paceline.metrics.intervals import Sampling, of_mean
from paceline.run.family import Merits
from paceline.run.identity import values_hash
from paceline.run.record import Measure, is_run, read_record

LEVEL = 0.05
_ON_FILE = "Add --on FILE to score them on the same data."


class Test(TypedDict):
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
    run: str
    against: str
    head: str | None
    better: str | None
    wins: dict[str, list[str]]
    """For each of the two, the measures on which it is really ahead."""


class Comparison(TypedDict):
    runs: list[Values]
    settings: dict[str, list[Any]]
    tests: list[Test]
    """On each head's first measure."""
    more_tests: list[Test]
    verdicts: list[Verdict]
    notes: list[str]


@dataclass(frozen=True)
class Entry:
    name: str
    settings: Values
    run: Values = field(default_factory=dict)
    scores: Evaluation | None = None
    scored_on: str | None = None
    content: Any = None
    """Equal for two entries that scored the same data."""
    merits: dict[str | None, list[Merits]] = field(default_factory=dict)
    lacks_seen_rows: bool = False
    """Whether some rows have been taken out of its merits, because it or another model trained on them."""

    @property
    def is_cross_validated(self) -> bool:
        return self.scored_on == "valid" and Data.model_validate(self.settings["data"]).is_cross_validated


def compare_runs(runs: Sequence[str], on: Any = None, trust_code: bool = False) -> Comparison:
    """`on` is a file, or a table in memory."""
    if len(runs) < 2:
        raise PacelineError("There is one run, and nothing to compare it with. Name two or more.")
    file = on if isinstance(on, str | None) else IN_MEMORY
    if file == "-":
        raise PacelineError("--on: standard input can be read only once, and each run needs it. Name a file.")
    entries = [_entry(run, file) for run in runs]
    for i, entry in enumerate(entries):
        if any(entry.name == earlier.name for earlier in entries[:i]):
            entries[i] = replace(entry, name=f"{entry.name} ({i + 1})")
    if file:
        entries = [
            _scored(entry, run, on, file, trust_code) for entry, run in zip(entries, runs, strict=True)
        ]
    entries, notes = _without_seen_rows(entries)
    first, by_head = entries[0], []
    for entry in entries[1:]:
        own = [] if (obstacle := _obstacle(first, entry)) else _tests(first, entry)
        if not own:
            cause = obstacle or _lack_of_rows(first, entry, bool(file))
            notes.append(f"{entry.name} was not tested against {first.name}: {cause}".strip())
        by_head += own
    tests = _judged([own[0][1] for own in by_head])
    more_tests = _judged([test for own in by_head for _, test in own[1:]])
    return {
        "runs": [
            {"run": e.name, "scored_on": e.scored_on, "scores": e.scores}
            | {key: e.run.get(key) for key in ("parameters", "steps", "seconds")}
            for e in entries
        ],
        "settings": _differing([entry.settings for entry in entries]),
        "tests": tests,
        "more_tests": more_tests,
        "verdicts": list(map(_verdict, by_head)),
        "notes": notes,
    }


def _entry(run: str, on: str | None) -> Entry:
    location, name = storage.resolve(run), storage.redact(run)
    if not is_run(location) and storage.exists(storage.join(location, "model.json")):
        if not on:
            raise PacelineError(f"{name}: this is a model without its run, so it has no scores. {_ON_FILE}")
        return Entry(name, {})
    record = read_record(location)
    analysis = record.analysis
    if not analysis:
        if not on:
            raise PacelineError(
                f"{name}: this run has not finished. Repeat its train command, or add --on FILE to score its "
                "best model so far."
            )
        return Entry(name, record.settings)
    split = next((split for split in ("test", "valid") if analysis["run"][split]), None)
    entry = Entry(name, record.settings, analysis["run"], analysis["run"].get(split or ""), split)
    # Held-out text that has no file of its own is the tail of the training text.
    tail = record.contents.get("data.train"), lookup(record.settings, ("data", "valid"))
    content = values_hash(analysis.get("content") or record.contents.get(f"data.{split}", "")) or tail
    return replace(entry, content=content, merits=family_of(record.settings).stored_merits(analysis))


def _scored(entry: Entry, run: str, on: Any, file: str, trust_code: bool) -> Entry:
    family, model = open_model(run, trust_code=trust_code)
    scores, merits = family.merits(model, on)
    settings = entry.settings or {k: v for k, v in model.saved.settings.items() if k != "data"}
    return replace(
        entry, settings=settings, scores=scores, scored_on=storage.redact(file), content=file, merits=merits
    )


def _without_seen_rows(entries: list[Entry]) -> tuple[list[Entry], list[str]]:
    """Leave out of every test the rows that any model trained on, and return notes that say so."""
    left_out, notes = np.empty(0, np.int64), []
    for entry in entries:
        seen = next((first.seen_ids for first, *_ in entry.merits.values()), None)
        if seen is not None and len(seen) and entry.content == entries[0].content:
            left_out = np.union1d(left_out, seen)
            notes.append(
                f"{entry.name} trained on {len(seen):,} of these rows, or on their near-duplicates or "
                "groups. They flatter its scores, and are left out of every test."
            )
        elif entry.scores and entry.scores.get("seen_rows", 0) is None:
            notes.append(f"{entry.name} has no record of its training rows, so these are taken to be new.")

    def masked(merits: Merits) -> Merits:
        return replace(merits, values=np.where(np.isin(merits.ids, left_out), np.nan, merits.values))

    by_entry = ({head: list(map(masked, measures)) for head, measures in e.merits.items()} for e in entries)
    return [
        replace(entry, merits=merits, lacks_seen_rows=bool(len(left_out)))
        for entry, merits in zip(entries, by_entry, strict=True)
    ], notes


def _lack_of_rows(first: Entry, entry: Entry, is_on_file: bool) -> str:
    if entry.lacks_seen_rows and first.merits.keys() & entry.merits.keys():
        return "too few rows are new to every model. Name a file of new rows with --on."
    return f"they share no head of one type with scored rows in common. {'' if is_on_file else _ON_FILE}"


def _language_measure(one: Entry, other: Entry) -> str:
    """Return the measure that pairs up two language models: losses do only for the same tokens."""
    assert one.scores and other.scores
    same_tokens = all(one.scores.get(key) == other.scores.get(key) for key in ("tokens", "unknown_rate"))
    return "loss" if same_tokens else "bits_per_byte"


def _obstacle(one: Entry, other: Entry) -> str | None:
    """Why no pair of merits could be trusted to be about the same thing."""
    for entry in (one, other):
        if "inputs" not in entry.settings:
            return f"{entry.name} came from `fit`, which records no score for each row."
        if not entry.merits:
            return f"{entry.name} scored no held-out data. {_ON_FILE}"
    if (None in one.merits) != (None in other.merits):
        return "only one of them is a language model."
    if one.content != other.content:
        return f"they scored different data, so their scores say little about each other. {_ON_FILE}"
    if None in one.merits:
        name = _language_measure(one, other)
        if not all(any(m.measure.name == name for m in entry.merits[None]) for entry in (one, other)):
            return "they cut the text into different tokens, and one has no bits per byte to compare."
    return None


def _tests(first: Entry, entry: Entry) -> list[list[tuple[Measure, Test]]]:
    """For each head that both have, on each measure that both have."""
    by_head, in_folds = [], first.is_cross_validated or entry.is_cross_validated
    for head, measures in entry.merits.items():
        if head is None:
            measures = [m for m in measures if m.measure.name == _language_measure(first, entry)]
        tests = [
            (own.measure, test)
            for own in measures
            for base in first.merits.get(head, [])
            if base.measure == own.measure
            and (test := _test((entry.name, first.name, head), own, base, in_folds))
        ]
        by_head += [tests] if tests else []
    return by_head


def _test(
    about: tuple[str, str, str | None], own: Merits, base: Merits, cross_validated: bool
) -> Test | None:
    run, against, head = about
    _, here, there = np.intersect1d(own.ids, base.ids, return_indices=True)
    finite = np.isfinite(own.values[here]) & np.isfinite(base.values[there])
    here, there = here[finite], there[finite]
    if not len(gains := _gains(own, base, here, there)):
        return None
    units = (*(ids[here] for ids in own.units), *(ids[there] for ids in base.units))
    sampling = Sampling(units, cross_validated=cross_validated)
    sign, gain = own.measure.sign, float(gains.mean())
    interval = _interval(sign * gains, own.measure, sampling)
    if not all(map(math.isfinite, interval)):
        return None
    return {
        "run": run,
        "against": against,
        "head": head,
        "measure": own.measure.name,
        "pairs": len(gains),
        "gap": sign * gain + 0.0,
        "interval": interval,
        "p_value": sampling.p_value(gains),
        "better": run if gain > 0 else against,
        "real": False,
    }


def _gains(own: Merits, base: Merits, here: np.ndarray, there: np.ndarray) -> np.ndarray:
    """For each row that both scored, a value whose mean is the gap. The first run's weights hold for both."""
    mine, theirs = own.values[here], base.values[there]
    weights = np.ones(len(there)) if base.weights is None else base.weights[there]
    if not weights.any():
        return np.empty(0)
    # Rounding differs between runtimes and thread counts, and often to one side. That is no gap.
    mine = np.where(np.isclose(mine, theirs, rtol=1e-4, atol=1e-5 * np.abs(theirs).mean()), theirs, mine)
    if base.is_positive is None or not own.measure.by_row:
        return (mine - theirs) * weights / weights.mean()
    sides = base.is_positive[there]
    if not (weights[sides].any() and weights[~sides].any()):
        return np.empty(0)
    return own.measure.by_row(mine, sides, weights) - own.measure.by_row(theirs, sides, weights)


def _verdict(tests: list[tuple[Measure, Test]]) -> Verdict:
    """Hits depend on a threshold, which can be moved, so they alone decide nothing beside other measures."""
    first = tests[0][1]
    names = first["run"], first["against"]
    wins = {name: [test["measure"] for _, test in tests if test["better"] == name] for name in names}
    deciding = [test["better"] for measure, test in tests if measure.decides and test["real"]]
    ahead = [name for name in names if wins[name]]
    is_clear = len(ahead) == 1 and (len(tests) == 1 or wins[ahead[0]] != [first["measure"]])
    better = deciding[0] if deciding else ahead[0] if is_clear else None
    return {"run": names[0], "against": names[1], "head": first["head"], "better": better, "wins": wins}


def _interval(gaps: np.ndarray, measure: Measure, sampling: Sampling) -> list[float]:
    """For hits and misses, one more pair each way keeps it from being too narrow when few rows differ."""
    bound = 1.0 if measure.is_hit else math.inf
    if measure.is_hit:
        gaps = np.append(gaps, [-1, 1])
        units = tuple(np.append(ids, ids.max() + np.array([1, 2])) for ids in sampling.clusterings)
        sampling = replace(sampling, clusterings=units)
    reach = sampling.interval(of_mean(gaps), baseline=0.0)[0]
    return (gaps.mean() + np.array([-reach, reach])).clip(-bound, bound).tolist()


def _judged(tests: list[Test]) -> list[Test]:
    """Holm's correction: among many heads and runs, some gap would pass a test of its own by luck."""
    adjusted = 0.0
    for rank, test in enumerate(sorted(tests, key=lambda test: test["p_value"])):
        adjusted = min(1.0, max(adjusted, test["p_value"] * (len(tests) - rank)))
        real = adjusted < LEVEL
        test.update({"p_value": adjusted, "real": real, "better": test["better"] if real else None})
    return tests


def _differing(settings: list[Values]) -> dict[str, list[Any]]:
    """Of the sections that all have. What differs only because a `type` lacks it is left out."""
    shared = [section for section in settings[0] if all(section in own for own in settings)]
    flats = [flattened({section: own[section] for section in shared}) for own in settings]
    values = {key: [flat.get(key) for flat in flats] for flat in flats for key in flat}
    differing = {key: own for key, own in values.items() if any(value != own[0] for value in own)}
    return {
        dotted(key): own
        for key, own in differing.items()
        if len({repr(flat[key]) for flat in flats if key in flat}) > 1
        or not any((*key[:n], "type") in differing and (*key[:n], "type") != key for n in range(1, len(key)))
    }
