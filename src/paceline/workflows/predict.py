"""The `predict`, `forecast`, `evaluate` and `generate` commands."""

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
    family, model = _load_checked(run, output, overrides, trust_code, options)
    with storage.outputs.reserve(output):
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
    _, model = _load_checked(run, output, overrides, False, Options())
    if model.saved.kind != "forecast":
        raise PacelineError(
            f"{run}: this model does not forecast. Use `paceline predict` with it, or train one with "
            "--horizon."
        )
    with storage.outputs.reserve(output):
        panel = model.read(history, future)
        is_text = not (output or "").lower().endswith((".parquet", ".xlsx"))
        yield from model.to_tables(panel, model.forecast(panel, interval), interval is not None, is_text)


def evaluate(
    run: str, source: str, overrides: Sequence[str], trust_code: bool, options: Options
) -> tuple[Evaluation, Analysis]:
    """Score a run's model on the labelled data in `source`, and return the metrics and their analysis."""
    family, model = _load_checked(run, options.errors, overrides, trust_code, options)
    with storage.outputs.reserve(options.errors):
        return family.evaluate(model, source, options)


def generate(
    run: str, prompt: str, tokens: int, temperature: float, top_k: int | None, top_p: float, seed: int | None
) -> Iterator[str]:
    """Return an iterator over the text with which a language model continues `prompt`."""
    _, model = open_model(run)
    if model.saved.kind != "language":
        verb = "forecast" if model.saved.kind == "forecast" else "predict"
        raise PacelineError(f"{run}: this is not a language model. Use `paceline {verb}` with it.")
    return model.continuation(prompt, tokens, temperature, top_k, top_p, seed)


def _load_checked(
    run: str, output: str | None, overrides: Sequence[str], trust_code: bool, options: Options
) -> tuple[Family, Any]:
    """Load a run's family and model. Refuse an `output` inside the model, and options that do not apply."""
    require_outside(output, model_folder(storage.resolve(run)))
    family, model = open_model(run, overrides, trust_code)
    for name in family.foreign_options:
        if getattr(options, name):
            raise PacelineError(
                f"--{name.replace('_', '-')} has no meaning for {family.description}. Leave it out."
            )
    return family, model
