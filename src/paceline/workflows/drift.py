"""The `drift` command."""

from collections.abc import Sequence
from typing import Any

from paceline import storage
from paceline.config.user_config import Values
from paceline.data.read.files import source_name
from paceline.errors import PacelineError
from paceline.families import get_family
from paceline.report.page import render_drift
from paceline.rows.inference.drift import drift, tally_file
from paceline.run.family import Options
from paceline.run.saved import Files, SavedModel
from paceline.workflows.predict import open_for_output


def check_drift(
    run: str,
    source: str,
    reference: str | None,
    exclude: Sequence[str],
    output: str | None,
    overrides: Sequence[str],
    trust_code: bool,
) -> Values:
    """Return how `source` has drifted from a model's training rows, and draw it in the page `output`."""
    if output and not output.lower().endswith((".html", ".htm")):
        raise PacelineError(f"{storage.redact(output)}: this is a web page. Give a name that ends in .html.")
    with open_for_output(run, output, overrides, trust_code, Options()) as (_, model):
        _require_rows(model.saved)
        result = drift(model, source, reference, exclude)
        if output:
            names = (storage.name_of(name) for name in (source_name(source), storage.redact(run)))
            storage.write(output, render_drift(result, *names).encode(errors="replace"))
    return result


def summarise_reference(saved: SavedModel, reference: Any) -> Files:
    """Return the file of summaries with which a model compares new rows with those of `reference`."""
    _require_rows(saved)
    return tally_file(get_family(saved.kind).load(saved), reference)[0].to_files()


def _require_rows(saved: SavedModel) -> None:
    if saved.kind != "rows":
        raise PacelineError(
            f"{saved.location}: drift is of a model of rows. New data for "
            f"{get_family(saved.kind).description} is its own label, so score it with `paceline evaluate`."
        )
