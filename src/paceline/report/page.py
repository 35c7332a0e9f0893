"""Filling in the page."""

import functools

import jinja2

from paceline import storage
from paceline.config.user_config import Values
from paceline.engine.records import Record
from paceline.metrics import Metrics
from paceline.report import charts, figures, heads, scores, texts
from paceline.report.advice import advice_for
from paceline.report.commands import short_path
from paceline.report.curves import learning_curves
from paceline.run.record import Analysis, RunRecord

_ACTIVITIES = {
    "preparation": "Starting, reading and encoding",
    "input": "Waiting for batches",
    "steps": "Training steps",
    "members": "Waiting for the other members",
}


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("paceline.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        optimized=False,  # the page is rendered once, so only compiling takes time
    )
    environment.filters |= {
        "number": figures.number,
        "percent": figures.percent,
        "metric": figures.title,
        "meaning": figures.meaning,
        "file": storage.name_of,
    }
    return environment


def render(record: RunRecord) -> str:
    return _filled("page.html", record)


def for_notebook(record: RunRecord) -> str:
    """The scores and the curves, with styles that reach nothing else in the notebook."""
    return _filled("notebook.html", record)


def _filled(template: str, record: RunRecord) -> str:
    analysis, settings, log = record.analysis, record.settings, record.log()
    by_split = scores.results(analysis, log)
    split = "test" if "test" in by_split else "valid"
    flat = by_split.get(split, {})
    is_split_by_time = bool(settings.get("data", {}).get("time"))
    return (
        _templates()
        .get_template(template)
        .render(
            folder=short_path(storage.redact(record.location)),
            name=storage.name_of(storage.redact(record.location)),
            task=task_of(settings),
            finished=bool(analysis),
            facts=_facts(analysis, log, settings),
            split=scores.SPLITS[split],
            scored=_scored(flat),
            rows=flat.get("rows"),
            headlines=scores.headlines(flat, analysis),
            splits=[scores.SPLITS[name] for name in by_split],
            scores=scores.score_table(by_split),
            members=scores.member_table(analysis.get("run", {})),
            curves=learning_curves(log, analysis.get("best_step"), own_task="data" not in settings),
            heads=[heads.head_view(name, analysis, is_split_by_time) for name in analysis.get("heads", {})],
            weakest=heads.WEAKEST_CLASSES,
            samples=analysis.get("samples")
            or [e["metrics"].get("text", "") for e in log if e["split"] == "sample"][-1:],
            surprise=texts.surprise(analysis.get("surprise", [])),
            surprise_split=scores.SPLITS.get(analysis.get("split", "")),
            documents=[texts.attention(document) for document in analysis.get("attention", [])],
            warnings=analysis.get("warnings"),
            times=_times(analysis),
            versions=analysis.get("versions", {}) | analysis.get("machine", {}),
            advice=advice_for(record, storage.redact(record.location)),
            config=record.config_text(),
            frame=charts,
        )
    )


def task_of(settings: Values) -> str:
    if language := settings.get("language"):
        if name := language["model"].get("name"):
            return f"A language model, tuned from {name}."
        kind = language["model"]["type"].upper()
        mixed = f", mixed with {order}-grams" if (order := language.get("ngrams")) else ""
        return f"A language model: {kind} on {language['tokenizer']} tokens{mixed}."
    if not settings.get("heads"):
        return "A model of your own."
    return f"Predicts {_listed(list(settings['heads']))} from {_listed(list(settings['inputs']))}."


def _listed(names: list[str]) -> str:
    *first, last = names if len(names) <= 6 else [*names[:5], f"{len(names) - 5:,} more columns"]
    return f"{', '.join(first)} and {last}" if first else last


def _scored(flat: Metrics) -> str:
    return next((f"{figures.number(flat[unit])} {unit}" for unit in ("rows", "tokens") if unit in flat), "")


def _facts(analysis: Analysis, log: list[Record], settings: Values) -> dict[str, str]:
    rate = (
        f"{'Tokens' if settings.get('language') else 'Rows' if settings.get('heads') else 'Items'} a second"
    )
    if run := analysis.get("run"):
        return {
            "Time": figures.duration(run["seconds"]),
            "Steps": figures.number(run["steps"]),
            "Parameters": figures.number(run["parameters"]),
            rate: figures.number(run["items_per_second"]),
        }
    last = next((entry for entry in reversed(log) if entry["split"] == "train"), None)
    if last is None:
        return {}
    return {
        "Steps so far": figures.number(last["step"]),
        "Epochs": figures.number(last["metrics"].get("epoch")),
        rate: figures.number(last.get("timing", {}).get("items_per_second")),
    }


def _times(analysis: Analysis) -> list[tuple[str, float, str]]:
    if not analysis:
        return []
    spent = {
        _ACTIVITIES.get(n, n.capitalize()): s for n, s in analysis["seconds"].items() if figures.is_finite(s)
    }
    if figures.is_finite(whole := analysis["run"]["seconds"]) and whole > sum(spent.values()):
        spent["Final scoring, and the rest"] = whole - sum(spent.values())
    return [(name, s / (sum(spent.values()) or 1), figures.duration(s)) for name, s in spent.items()]
