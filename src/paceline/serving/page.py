"""Render the demo page, which says what the model predicts and how well, and lets a person try it."""

import base64
import contextlib
import hashlib
import json
from importlib import resources

import jinja2

from paceline import storage
from paceline.errors import PacelineError, pluralize
from paceline.report import figures, scores
from paceline.report.page import describe_task
from paceline.run.record import Analysis, flat_scores, read_record
from paceline.run.saved import SCORES, SavedModel
from paceline.serving.bodies import MAX_TOKENS, Limits
from paceline.serving.service import Json, Service


def render(service: Service, saved: SavedModel, name: str, limits: Limits) -> tuple[str, str]:
    """Return the page's HTML, and a content security policy that lets only its own script run."""
    script = resources.files("paceline.serving").joinpath("page.js").read_text("utf-8")
    environment = jinja2.Environment(loader=jinja2.PackageLoader("paceline.serving", "."), autoescape=True)
    form = service.form()
    page = environment.get_template("page.html").render(
        _describe_model(saved, [field["name"] for field in form["fields"]]),
        form=form | {"body_bytes": limits.body_bytes},
        name=name,
        script=script,
        max_tokens=MAX_TOKENS,
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data:"
    return page, f"{policy}; connect-src 'self'"


def _describe_model(saved: SavedModel, input_order: list[str]) -> Json:
    """Return the model's task and headline metrics. `input_order` lists the inputs as the page shows them."""
    results = json.loads(saved.files.get(SCORES, b"{}"))
    analysis = _load_run_analysis(saved)
    results = results or {
        split: evaluation for split in ("valid", "test") if (evaluation := analysis.get("run", {}).get(split))
    }
    split = "test" if "test" in results else "valid"
    metrics = flat_scores(results.get(split, {}))
    lines = scores.headlines(metrics, analysis) if metrics else []
    # A person understands an accuracy or a mean error more easily than the most informative metric.
    simplest = {
        headline.head: headline for headline in lines if headline.metric in ("accuracy", "mae", "perplexity")
    }
    shown = [
        line
        for headline in (scores.main_headlines(metrics, analysis) if metrics else ())
        if headline.metric != "all_right"
        for line in dict.fromkeys([simplest.get(headline.head, headline), headline])
    ]
    unit = "token" if "tokens" in metrics else "row"
    return {
        "task": describe_task(saved.settings | ({"inputs": input_order} if input_order else {})),
        "scores": list(map(_format_headline, shown)),
        "scored_on": pluralize(metrics.get(f"{unit}s", 0), f"{scores.SPLITS[split]} {unit}"),
    }


def _format_headline(line: scores.Headline) -> Json:
    """Return a main metric's title, value, interval, meaning and baseline as display strings."""
    return {
        "title": " · ".join(filter(None, [line.head, figures.title(line.metric)])),
        "value": line.format(line.value),
        "interval": " to ".join(map(line.format, line.interval or ())),
        "meaning": figures.meaning(line.metric),
        "baseline": "" if line.baseline is None else f"{line.format(line.baseline)} ({line.baseline_name})",
    }


def _load_run_analysis(saved: SavedModel) -> Analysis:
    """Return the run's analysis, with intervals and baselines, if the model is still in its run folder."""
    if storage.name_of(saved.location) == "model":
        with contextlib.suppress(PacelineError):
            return read_record(storage.parent(saved.location)).analysis
    return {}
