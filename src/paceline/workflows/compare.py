"""The `compare` verb: runs side by side, and a paired test of each against the first."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from paceline import storage
from paceline.config.stated import dotted, flattened
from paceline.errors import PacelineError
from paceline.metrics.intervals import of_mean, paired_p_value
from paceline.run.record import is_run, read_record

LEVEL = 0.05
BLOCKS = 40
_MEASURES = {
    "category": ("accuracy", 1),
    "multilabel": ("mean F1 of a row", 1),
    "number": ("mean squared error", -1),
    "text": ("ROUGE-1", 1),
    "language": ("loss", -1),
}
"""What a head's merits are the mean of, with the sign that turns a merit into that."""
_ON_FILE = "Add --on FILE to score them on the same data."


@dataclass(frozen=True)
class Merits:
    """How well a head did on each row, or a language model on each block of text. Higher is better."""

    kind: str
    ids: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Entry:
    name: str
    settings: dict[str, Any]
    run: dict[str, Any] = field(default_factory=dict)
    scores: dict[str, Any] | None = None
    scored_on: str | None = None
    content: Any = None
    """Equal for two entries that scored the same data."""
    merits: dict[str | None, Merits] = field(default_factory=dict)


def compare_runs(runs: Sequence[str], on: str | None = None, trust_code: bool = False) -> dict[str, Any]:
    if len(runs) < 2:
        raise PacelineError("There is one run, and nothing to compare it with. Name two or more.")
    if on == "-":
        raise PacelineError("--on: standard input can be read only once, and each run needs it. Name a file.")
    entries = [_entry(run, on) for run in runs]
    for i, entry in enumerate(entries):
        if any(entry.name == earlier.name for earlier in entries[:i]):
            entries[i] = replace(entry, name=f"{entry.name} ({i + 1})")
    if on:
        entries = [_scored(entry, run, on, trust_code) for entry, run in zip(entries, runs, strict=True)]
    first, tests, notes = entries[0], [], []
    for entry in entries[1:]:
        own = [] if (obstacle := _obstacle(first, entry)) else _tests(first, entry)
        if not own:
            cause = (
                obstacle
                or f"they share no head of one type with scored rows in common. {'' if on else _ON_FILE}"
            )
            notes.append(f"{entry.name} was not tested against {first.name}: {cause}".strip())
        tests += own
    return {
        "runs": [
            {"run": e.name, "scored_on": e.scored_on, "scores": e.scores}
            | {key: e.run.get(key) for key in ("parameters", "steps", "seconds")}
            for e in entries
        ],
        "settings": _differing([entry.settings for entry in entries]),
        "tests": _judged(tests),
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
    entry = Entry(name, record.settings, analysis["run"], analysis["run"].get(split), split)
    if analysis.get("block_losses"):
        # Validation text that has no file of its own is the tail of the training text.
        text = record.contents.get(f"data.{split}") or (
            record.contents["data.train"],
            record.settings["data"]["valid"],
        )
        return replace(entry, content=text, merits={None: _of_blocks(analysis["block_losses"])})
    merits = {
        head: Merits(details["type"], np.array(details["rows"]), np.array(details["merits"], float))
        for head, details in analysis.get("heads", {}).items()
    }
    return replace(entry, content=analysis.get("content"), merits=merits)


def _scored(entry: Entry, run: str, file: str, trust_code: bool) -> Entry:
    from paceline.families import load
    from paceline.language.trained import LanguageModel

    model = load(run, trust_code=trust_code)
    scores, merits = (_score_text if isinstance(model, LanguageModel) else _score_rows)(model, file)
    settings = entry.settings or {k: v for k, v in model._saved.settings.items() if k != "data"}
    return replace(
        entry, settings=settings, scores=scores, scored_on=storage.redact(file), content=file, merits=merits
    )


def _score_rows(model: Any, file: str) -> tuple[dict[str, Any], dict[str | None, Merits]]:
    parts: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {}
    current, start = None, 0

    def observe(piece: Any, batch: Any, decisions: Any, verdicts: Any) -> None:
        nonlocal current, start
        if piece is not current:
            current, start = piece, start + (len(current.rows) if current else 0)
        for head, verdict in verdicts.items():
            kept = verdict.labelled
            parts.setdefault(head, []).append((start + batch["rows"][kept], verdict.merit[kept]))

    scores = model._score(model._open(file), observe=observe)
    return scores, {
        head: Merits(model._config.heads[head].type, *map(np.concatenate, zip(*own, strict=True)))
        for head, own in parts.items()
    }


def _score_text(model: Any, file: str) -> tuple[dict[str, Any], dict[str | None, Merits]]:
    from paceline.data.read import open_corpus
    from paceline.metrics.perplexity import Perplexity

    tokenizer, stream, parts = model._tokenizer, model._stream(), []
    corpus, totals = (
        open_corpus(file, model._saved.config().data.read),
        Perplexity(tokenizer.unknown, tokenizer.kind != "word"),
    )
    for block in corpus.blocks():
        ids = tokenizer.encode(block)
        log_chances = stream.score(ids)
        totals.add(ids, log_chances, len(block.encode()))
        parts.append(log_chances.astype(np.float32))
    if not totals.tokens:
        raise PacelineError(f"{corpus.name}: this file holds no text. Give one that does.")
    # Neighbouring tokens are not independent, so long blocks are paired.
    blocks = np.array_split(np.concatenate(parts), min(BLOCKS, totals.tokens))
    return totals.result(), {None: _of_blocks([-block.mean(dtype=np.float64) for block in blocks])}


def _of_blocks(losses: list[float]) -> Merits:
    return Merits("language", np.arange(len(losses)), -np.array(losses, float))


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
    assert one.scores and other.scores
    if any(one.scores.get(key) != other.scores.get(key) for key in ("tokens", "unknown_rate")):
        return "they cut the text into different tokens, so their perplexities cannot be compared."
    return None


def _tests(first: Entry, entry: Entry) -> list[dict[str, Any]]:
    tests = []
    for head, own in entry.merits.items():
        if (base := first.merits.get(head)) is None or base.kind != own.kind:
            continue
        _, here, there = np.intersect1d(own.ids, base.ids, return_indices=True)
        finite = np.isfinite(own.values[here]) & np.isfinite(base.values[there])
        mine, theirs = own.values[here][finite], base.values[there][finite]
        if not len(mine):
            continue
        # Rounding differs between runtimes and thread counts, and often to one side. That is no gap.
        gains = np.where(
            np.isclose(mine, theirs, rtol=1e-4, atol=1e-5 * np.abs(theirs).mean()), 0, mine - theirs
        )
        (measure, sign), gain = _MEASURES[own.kind], float(gains.mean())
        interval = _interval(sign * gains, own.kind)
        if all(map(math.isfinite, interval)):
            tests.append(
                {
                    "run": entry.name,
                    "against": first.name,
                    "head": head,
                    "measure": measure,
                    "pairs": len(gains),
                    "gap": sign * gain + 0.0,
                    "interval": interval,
                    "p_value": paired_p_value(gains),
                    "better": entry.name if gain > 0 else first.name,
                }
            )
    return tests


def _interval(gaps: np.ndarray, kind: str) -> list[float]:
    """For hits and misses, one more pair each way keeps it from being too narrow when few rows differ."""
    gaps, bound = (np.append(gaps, [-1, 1]), 1.0) if kind == "category" else (gaps, math.inf)
    reach = of_mean(gaps)[0]
    return (gaps.mean() + np.array([-reach, reach])).clip(-bound, bound).tolist()


def _judged(tests: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Holm's correction: among many heads and runs, some gap would pass a test of its own by luck."""
    adjusted = 0.0
    for rank, test in enumerate(sorted(tests, key=lambda test: test["p_value"])):
        adjusted = min(1.0, max(adjusted, test["p_value"] * (len(tests) - rank)))
        real = adjusted < LEVEL
        test |= {"p_value": adjusted, "real": real, "better": test["better"] if real else None}
    return tests


def _differing(settings: list[dict[str, Any]]) -> dict[str, list[Any]]:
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
