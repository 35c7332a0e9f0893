"""Render the report from its Jinja templates."""

import functools

import jinja2

from paceline import storage
from paceline.config.blend import NETWORK
from paceline.config.user_config import Values
from paceline.engine.records import Record
from paceline.errors import pluralize
from paceline.report import charts, figures, forecasts, heads, scores, summary, texts
from paceline.report.advice import Advice, advice_for
from paceline.report.commands import command, short_path
from paceline.report.curves import learning_curves
from paceline.report.segments import period_charts, segment_tables
from paceline.run.record import Analysis, RunRecord

_ACTIVITIES = {
    "preparation": "Starting, reading and encoding",
    "input": "Waiting for batches",
    "steps": "Training steps",
    "members": "Waiting for the other models",
}
_TABULAR = {"number", "category", "date"}


@functools.cache
def _load_template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("paceline.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        optimized=False,  # The page is rendered once, so only compiling takes time.
    )
    environment.filters |= {
        "number": figures.number,
        "percent": figures.percent,
        "metric": figures.title,
        "meaning": figures.meaning,
        "file": storage.name_of,
    }
    return environment.get_template(name)


def render(record: RunRecord, template: str = "page.html") -> str:
    """Return a run's report as HTML. "notebook.html" is a part of it whose styles affect nothing else."""
    analysis, settings, log = record.analysis, record.settings, record.log()
    by_split = scores.metrics_by_split(analysis, log)
    split = "test" if "test" in by_split else "valid"
    metrics = by_split.get(split, {})
    time, location = settings.get("data", {}).get("time"), storage.redact(record.location)
    members = analysis.get("run", {}).get("members")
    has_network = not members or max(members.get(NETWORK, {"weights": {"": 0}})["weights"].values()) >= 0.005
    # A table's network is one of several short fits, whose steps are nothing to act on.
    is_table = members and {entry["type"] for entry in settings["inputs"].values()} <= _TABULAR
    curves = learning_curves(log, analysis.get("best_step"), settings, not members) if has_network else []
    details, is_forecast = analysis.get("heads", {}), bool(settings.get("forecast"))
    return _load_template(template).render(
        folder=short_path(location),
        name=storage.name_of(location),
        task=describe_task(settings),
        finished=bool(analysis),
        facts=_summarize_run(analysis, log, settings),
        summary=summary.summarise(settings, analysis, by_split),
        split="backtest" if is_forecast and split == "valid" else scores.SPLITS[split],
        scored=next((f"{figures.number(metrics[n])} {n}" for n in ("rows", "tokens") if n in metrics), ""),
        rows=metrics.get("rows"),
        headlines=scores.order_for_reading(scores.headlines(metrics, analysis)),
        loss_name=figures.describe_loss(settings),
        splits=[scores.SPLITS[name] for name in by_split],
        scores=scores.score_table(by_split, settings),
        members=scores.member_tables(analysis.get("run", {})),
        curves=[] if is_table else curves,
        heads=[heads.head_view(name, analysis, settings, location) for name in details if not is_forecast],
        forecasts=[_build_forecast_view(name, time, analysis) for name in details if is_forecast],
        segments=segment_tables(analysis),
        periods=period_charts(analysis, time),
        phone_classes=heads.PHONE_MATRIX_CLASSES,
        weakest=heads.WEAKEST_CLASSES,
        samples=analysis.get("samples")
        or [e["metrics"].get("text", "") for e in log if e["split"] == "sample"][-1:],
        surprise=texts.surprise(analysis.get("surprise", [])),
        surprise_split=scores.SPLITS.get(analysis.get("split", "")),
        documents=[texts.attention(document) for document in analysis.get("attention", [])],
        warnings=analysis.get("warnings"),
        times=_build_time_bars(analysis),
        versions=analysis.get("versions", {}) | analysis.get("machine", {}),
        next_steps=advice_for(record, location) or _suggest_shipping(settings, location),
        config=record.config_text(),
        frame=charts,
    )


def _suggest_shipping(settings: Values, run: str) -> list[Advice]:
    """Return the next step for a run that needs no advice. A model of the user's own has no command."""
    message = "Paceline's checks found nothing to change. You can try the model in a browser, or export it."
    return [Advice("serve", message, command("serve", short_path(run)))] * ("data" in settings)


def _build_forecast_view(target: str, time: str, analysis: Analysis) -> heads.View:
    details, model_scores = analysis["heads"][target], analysis["run"][analysis["split"]]["heads"][target]
    return {
        "name": target,
        "plots": [*filter(None, (forecasts.forecast_chart(plot, time, target) for plot in details["plots"]))],
        "charts": [*filter(None, forecasts.horizon_charts(details))],
        "tables": forecasts.forecast_tables(details, model_scores),
    }


def render_drift(result: Values, source: str, model: str) -> str:
    """Return the result of `drift` as HTML."""
    return _load_template("drift.html").render(
        source=source, model=model, verdict=describe_drift(result), **result
    )


def describe_drift(result: Values) -> str:
    """Return a sentence that says whether there is drift."""
    columns = f"{len(result['drifted']):,} of {pluralize(len(result['columns']), 'column')}"
    moved = [columns] if result["drifted"] else []
    moved += ["the predictions"] * any(head["drifted"] for head in result["predictions"].values())
    verdict = f"Drift in {_join_names(moved)}" if moved else "No drift"
    return f"{verdict}, over {pluralize(result['rows'], 'row')}."


def describe_task(settings: Values) -> str:
    """Return a sentence that describes what the model does."""
    if language := settings.get("language"):
        if name := language["model"].get("name"):
            return f"A language model, tuned from {name}."
        kind = language["model"]["type"].upper()
        mixed = f", mixed with {order}-grams" if (order := language.get("ngrams")) else ""
        return f"A language model: {kind} on {language['tokenizer']} tokens{mixed}."
    if not settings.get("heads"):
        return "A model of your own."
    if forecast := settings.get("forecast"):
        each = f" of each {_join_names(forecast['series'])}" if forecast["series"] else ""
        known = f", knowing {_join_names(list(settings['inputs']))}" if settings["inputs"] else ""
        steps = f"{pluralize(forecast['horizon'], 'step')} of {forecast['step']}"
        return f"Forecasts {_join_names(list(settings['heads']))}{each} for {steps}{known}."
    return f"Predicts {_join_names(list(settings['heads']))} from {_join_names(list(settings['inputs']))}."


def _join_names(names: list[str]) -> str:
    """Join column names as "a, b and c", abbreviating a list of more than six."""
    *first, last = names if len(names) <= 6 else [*names[:5], f"{len(names) - 5:,} more columns"]
    return f"{', '.join(first)} and {last}" if first else last


def _summarize_run(analysis: Analysis, log: list[Record], settings: Values) -> dict[str, str]:
    """Return the header's figures, such as steps and throughput. An unfinished run's come from its log."""
    unit = "Rows" if settings.get("heads") else "Items"
    rate_label = "Tokens a second" if settings.get("language") else f"{unit} a second"
    if run := analysis.get("run"):
        facts = {"Training rows": figures.number(analysis["train_rows"])} if "train_rows" in analysis else {}
        facts["Time"] = figures.duration(run["seconds"])
        if run["steps"] and not run.get("members"):
            facts["Steps"] = figures.number(run["steps"])
            facts["Parameters"] = figures.number(run["parameters"])
            facts[rate_label] = figures.number(run["items_per_second"])
        return facts
    last = next((entry for entry in reversed(log) if entry["split"] == "train"), None)
    if last is None:
        return {}
    return {
        "Steps so far": figures.number(last["step"]),
        "Epochs": figures.number(last["metrics"].get("epoch")),
        rate_label: figures.number(last.get("timing", {}).get("items_per_second")),
    }


def _build_time_bars(analysis: Analysis) -> list[tuple[str, float, str]]:
    """Return each activity's name, its fraction of the run's time, and its formatted duration."""
    if not analysis:
        return []
    spent = {
        _ACTIVITIES.get(n, n.capitalize()): s for n, s in analysis["seconds"].items() if figures.is_finite(s)
    }
    if figures.is_finite(total := analysis["run"]["seconds"]) and total > sum(spent.values()):
        spent["Final scoring, and the rest"] = total - sum(spent.values())
    return [(name, s / (sum(spent.values()) or 1), figures.duration(s)) for name, s in spent.items()]
