"""The `predict`, `forecast`, `evaluate` and `generate` commands."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from paceline import storage
from paceline.errors import PacelineError
from paceline.families import open_model
from paceline.metrics import Evaluation
from paceline.run.family import Family, Options
from paceline.run.folder import require_outside
from paceline.run.record import Analysis
from paceline.run.saved import model_folder


def predict(
    run: str, source: str, output: str | None, overrides: Sequence[str], trust_code: bool, options: Options
) -> Iterator[pa.Table]:
    """Yield tables of predictions for `source`. `output` is only reserved; the caller writes it."""
    with open_for_output(run, output, overrides, trust_code, options) as (family, model):
        yield from family.predict(model, source, options)


def forecast(
    run: str,
    history: str,
    future: str | None,
    interval: float | None,
    output: str | None,
    overrides: Sequence[str],
) -> Iterator[pa.Table]:
    """Yield tables of the steps after each series of `history`. The caller writes `output`."""
    with open_for_output(run, output, overrides, False, Options()) as (_, model):
        if model.saved.kind != "forecast":
            raise PacelineError(
                f"{run}: this model does not forecast. Use `paceline predict` with it, or train one with "
                "--horizon."
            )
        panel = model.read(history, future)
        is_text = not (output or "").lower().endswith((".parquet", ".xlsx"))
        yield from model.to_tables(panel, model.forecast(panel, interval), interval is not None, is_text)


def evaluate(
    run: str, source: str, overrides: Sequence[str], trust_code: bool, options: Options
) -> tuple[Evaluation, Analysis]:
    """Score a run's model on the labelled data in `source`, and return the metrics and their analysis."""
    with open_for_output(run, options.errors, overrides, trust_code, options) as (family, model):
        return family.evaluate(model, source, options)


def open_language_model(run: str) -> Any:
    """Load a run's model for `generate`, or raise if it is not a language model."""
    _, model = open_model(run)
    if model.saved.kind != "language":
        verb = "forecast" if model.saved.kind == "forecast" else "predict"
        raise PacelineError(f"{run}: this is not a language model. Use `paceline {verb}` with it.")
    return model


@contextlib.contextmanager
def open_for_output(
    run: str, output: str | None, overrides: Sequence[str], trust_code: bool, options: Options
) -> Iterator[tuple[Family, Any]]:
    """Load a model and reserve `output`, which must lie outside it. Refuse options that do not apply."""
    require_outside(output, model_folder(storage.resolve(run)))
    family, model = open_model(run, overrides, trust_code)
    for name in family.foreign_options:
        if getattr(options, name):
            raise PacelineError(
                f"--{name.replace('_', '-')} has no meaning for {family.description}. Leave it out."
            )
    with storage.outputs.reserve(output):
        yield family, model
