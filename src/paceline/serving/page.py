"""The page on which a person can try the model."""

import base64
import hashlib
from importlib import resources

import jinja2

from paceline.language.trained import LanguageModel
from paceline.rows.inputs.category import Categories
from paceline.rows.trained import RowModel
from paceline.serving.schema import LISTED_VALUES


def render(model: RowModel | LanguageModel, name: str) -> tuple[str, str]:
    """The page, and a content security policy that lets only its own script run."""
    script = resources.files("paceline.serving").joinpath("page.js").read_text("utf-8")
    inputs, values, heads = {}, {}, []
    if isinstance(model, RowModel):
        inputs, heads = (
            {name: own.type for name, own in model._config.inputs.items()},
            list(model._config.heads),
        )
        values = {name: c.values[:LISTED_VALUES] for name, c in model._layout.of_kind(Categories).items()}
    environment = jinja2.Environment(loader=jinja2.PackageLoader("paceline.serving", "."), autoescape=True)
    page = environment.get_template("page.html").render(
        name=name, inputs=inputs, values=values, heads=heads, script=script
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data:"
    return page, f"{policy}; connect-src 'self'"
