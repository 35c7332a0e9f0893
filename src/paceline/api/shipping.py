"""The API functions that compare and export trained models."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from paceline.api.arguments import Location
from paceline.api_messages import python_messages
from paceline.errors import PacelineError, suggest
from paceline.workflows import export as exporting
from paceline.workflows.compare import Comparison, compare_runs


@python_messages()
def compare(*runs: Location | Sequence[Location], on: Any = None, trust_code: bool = False) -> Comparison:
    """Test each run against the first, and return what `paceline compare --json` prints.

    With `on`, a frame or a file, they are all scored on that in place of their own held-out rows.
    """
    groups = ([argument] if isinstance(argument, str | os.PathLike) else argument for argument in runs)
    data = os.fspath(on) if isinstance(on, os.PathLike) else on
    return compare_runs([os.fspath(run) for group in groups for run in group], data, trust_code)


@python_messages()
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
    formats: dict[str, Any] = {"onnx": exporting.export, "transformers": exporting.export_generator}
    if format not in formats:
        raise PacelineError(f'There is no format "{format}". {suggest(format, formats)}')
    return formats[format](os.fspath(run), os.fspath(output), overrides or {}, trust_code)
