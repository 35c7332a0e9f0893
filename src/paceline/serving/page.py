"""Render the demo page, on which a person can try the model."""

import base64
import hashlib
from importlib import resources

import jinja2

from paceline.run.saved import SavedModel
from paceline.serving.about import describe_for_page
from paceline.serving.bodies import MAX_TOKENS, Limits
from paceline.serving.service import Service


def render(service: Service, saved: SavedModel, name: str, limits: Limits) -> tuple[str, str]:
    """Return the page's HTML, and a content security policy that lets only its own script run."""
    script = resources.files("paceline.serving").joinpath("page.js").read_text("utf-8")
    environment = jinja2.Environment(loader=jinja2.PackageLoader("paceline.serving", "."), autoescape=True)
    form = service.form()
    page = environment.get_template("page.html").render(
        describe_for_page(saved, [field["name"] for field in form["fields"]]),
        form=form | {"body_bytes": limits.body_bytes},
        name=name,
        script=script,
        max_tokens=MAX_TOKENS,
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data:"
    return page, f"{policy}; connect-src 'self'"
