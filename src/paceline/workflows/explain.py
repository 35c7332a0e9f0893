"""The `explain` command, which reports the permutation importance of a model's input columns."""

from collections.abc import Sequence

from paceline import storage
from paceline.errors import PacelineError
from paceline.families import open_model
from paceline.report.commands import command, short_path
from paceline.rows.analysis.report_data import MAX_INPUTS
from paceline.rows.inference import files
from paceline.run.record import Importance, is_run, read_record


def explain(
    run: str, source: str | None, overrides: Sequence[str], trust_code: bool
) -> dict[str, Importance]:
    """Return each head's permutation importance on `source`, or else as measured on the held-out rows."""
    location, shown_path = storage.resolve(run), storage.redact(run)
    if source is None and is_run(location) and (stored := read_record(location).analysis.get("importance")):
        return stored
    _, model = open_model(run, overrides, trust_code)
    if model.saved.kind == "forecast":
        raise PacelineError(
            f"{shown_path}: a forecast has no column importance. Its report shows its members."
        )
    if model.saved.kind != "rows" or not any(
        head.supports_attribution for head in model.preprocessor.heads.values()
    ):
        raise PacelineError(
            f"{shown_path}: importance is for classes and numbers, and this model predicts neither."
        )
    if source is not None:
        return files.importance(model, source)
    count = len(model.preprocessor.inputs)
    if count == 1:
        raise PacelineError(
            f'{shown_path}: this model reads only "{next(iter(model.preprocessor.inputs))}", so there are no '
            "columns to rank. `paceline predict --explain` gives the weightiest words of a text."
        )
    cause = "no importance was measured in training, or this is not the run's folder"
    if count > MAX_INPUTS:
        cause = f"training measures importance for up to {MAX_INPUTS} inputs, and this model has {count:,}"
    raise PacelineError(
        f"{shown_path}: {cause}. Name a file of labelled rows that the model has not seen: "
        + command("explain", short_path(shown_path), "FILE")
    )
