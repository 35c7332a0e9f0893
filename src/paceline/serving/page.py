"""Render the demo page, which says what the model predicts and how well, and lets a person try it."""

import base64
import hashlib
import json
from importlib import resources

import jinja2

from paceline.config.user_config import lookup
from paceline.errors import pluralize
from paceline.report import figures, scores
from paceline.report.page import describe_task
from paceline.run.record import flat_scores, read_baselines
from paceline.run.saved import SCORES, SavedModel
from paceline.serving.bodies import MAX_TOKENS, Limits
from paceline.serving.service import Json, Service

COMMON_CLASS_SHARE = 0.8


def render(service: Service, saved: SavedModel, name: str, limits: Limits) -> tuple[str, str]:
    """Return the page's HTML, and a content security policy that lets only its own script run."""
    script = resources.files("paceline.serving").joinpath("page.js").read_text("utf-8")
    environment = jinja2.Environment(loader=jinja2.PackageLoader("paceline.serving", "."), autoescape=True)
    environment.filters |= {"metric": figures.title, "meaning": figures.meaning}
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
    analysis = read_baselines(saved)
    results = json.loads(saved.files.get(SCORES, b"{}")) or analysis.get("run", {})
    split = "test" if results.get("test") else "valid"
    metrics = flat_scores(results.get(split) or {})
    lines = scores.headlines(metrics, analysis)
    # A person understands an accuracy or a mean error more easily than the most informative metric.
    simplest = {
        line.head: line for line in lines if line.metric in ("mae", "wape") or _is_telling(line, saved)
    }
    shown = [
        line
        for headline in scores.main_headlines(metrics, analysis)
        if headline.metric != "all_right"
        for line in dict.fromkeys([simplest.get(headline.head, headline), headline])
    ]
    unit = "token" if "tokens" in metrics else "row"
    return {
        "task": describe_task(saved.settings | ({"inputs": input_order} if input_order else {})),
        "headlines": shown,
        "scored_on": pluralize(metrics.get(f"{unit}s", 0), f"{scores.SPLITS[split]} {unit}"),
    }


def _is_telling(line: scores.Headline, saved: SavedModel) -> bool:
    """Return whether this is an accuracy that neither a rare class nor a later threshold makes misleading."""
    has_threshold = lookup(saved.settings, ("heads", line.head, "threshold")) is not None
    return line.metric == "accuracy" and not has_threshold and (line.baseline or 0) < COMMON_CLASS_SHARE
