"""The functions that judge and ship a trained model."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from paceline.api.arguments import Location
from paceline.api_messages import addressing_programs
from paceline.errors import PacelineError, suggest
from paceline.workflows import export as exporting
from paceline.workflows.compare import Comparison, compare_runs
from paceline.workflows.export_generator import export_generator


@addressing_programs()
def compare(*runs: Location | Sequence[Location], on: Any = None, trust_code: bool = False) -> Comparison:
    """Runs side by side, each tested against the first, as `paceline compare --json` gives them.

    With `on`, a frame or a file, they are all scored on that in place of their own held-out rows.
    """
    listed = [run for own in runs for run in ([own] if isinstance(own, str | os.PathLike) else own)]
    data = os.fspath(on) if isinstance(on, os.PathLike) else on
    return compare_runs([os.fspath(run) for run in listed], data, trust_code)


@addressing_programs()
def export(
    run: Location,
    output: Location,
    *,
    format: str = "onnx",
    overrides: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> Mapping[str, Any]:
    """Write a model as ONNX to the folder `output`, from which `load` predicts without torch.

    With the format "transformers", a generator that was pretrained is written for that library to load.
    """
    formats: dict[str, Any] = {"onnx": exporting.export, "transformers": export_generator}
    if format not in formats:
        raise PacelineError(f'There is no format "{format}". {suggest(format, formats)}')
    return formats[format](os.fspath(run), os.fspath(output), overrides or {}, trust_code)
