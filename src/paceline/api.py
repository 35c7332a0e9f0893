"""The Python API, which offers the commands of `cli` as functions."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from paceline.api_messages import python_messages, reword_for_python
from paceline.callbacks.hook import OnRecord, make_callbacks
from paceline.config import loading
from paceline.config.flags import options_to_flags
from paceline.config.user_config import IN_MEMORY, UserConfig
from paceline.engine.jobs import Watchers
from paceline.errors import PacelineError, suggest
from paceline.families import family_of
from paceline.workflows import export as exporting
from paceline.workflows import train as training
from paceline.workflows.compare import Comparison, compare_runs
from paceline.workflows.finished import Run

if TYPE_CHECKING:
    from paceline.workflows.tuning.search import TuneResult


Location = str | os.PathLike[str]
Columns = str | Sequence[str]


class Settings(TypedDict, total=False):
    """The keyword arguments of `train`, `check` and `tune`. Each matches the flag of the same name."""

    target: Columns
    targets: Columns
    inputs: Columns
    query: str
    language: bool
    valid: Any
    """This is the validation data, or the share of rows to hold out."""
    test: Any
    folds: int
    time: str
    horizon: int
    series: Columns
    group: str
    weight: str
    exclude: Columns
    preset: Literal["fast", "balanced", "best"]
    budget: str
    recipe: str
    pretrained: bool


@python_messages()
def train(
    config: Any,
    *,
    out: Location | None = None,
    overrides: Mapping[str, Any] | None = None,
    extend: bool = False,
    on_record: OnRecord | None = None,
    progress: bool = True,
    **settings: Unpack[Settings],
) -> Run:
    """Train a model, or resume the run that the same call began: `train(frame, target="team")`.

    `config` is the data (a frame, a list of dicts or a path), a config file or a dict of settings.
    The command's flags are arguments: `target` or `targets`, `inputs`, `exclude`, `query`, `valid`, `test`,
    `folds`, `time`, `group`, `weight`, `preset`, `budget`, `recipe`, `pretrained` and `language`, and for a
    forecast `horizon` and `series`. `overrides` sets any other key, as in `{"train.epochs": 5}`.

    Without `out`, the run gets a folder under `runs/`. With `extend`, it may be given more epochs or steps
    than it had. `on_record` is called with each record of `metrics.jsonl`. `progress` shows a bar in a
    terminal or a notebook.
    """
    user_config = _build_user_config("train", config, settings, overrides)
    watcher = Watchers(make_callbacks(on_record, progress))
    if (folder := user_config.out if out is None else os.fspath(out)) is None:
        # The folder is named after the data file, or after the targets for in-memory data.
        source = user_config.get("data", "train") or ""
        name = "-".join(user_config.get("heads") or ()) if source == IN_MEMORY else source
        opened = training.open_request_in_numbered_folder(user_config, training.default_folder(name), extend)
    else:
        opened = training.open_request(user_config, folder, extend)
    return Run.at(opened.request.folder.location, training.train(opened, watcher))


@python_messages()
def check(
    config: Any, *, head: int = 0, overrides: Mapping[str, Any] | None = None, **settings: Unpack[Settings]
) -> dict[str, Any]:
    """Return what was read from the data and what is wrong with it, as `paceline check --json` does.

    It takes what `train` takes. The first `head` rows are included as they were read.
    """
    user_config = _build_user_config("check", config, settings, overrides)
    report = family_of(user_config).check(user_config, head)
    for warning in report.get("warnings", ()):
        warning["message"] = reword_for_python(warning["message"])
    return report


@python_messages()
def tune(
    config: Any,
    *,
    out: Location,
    trials: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    progress: bool = True,
    **settings: Unpack[Settings],
) -> "TuneResult":
    """Search for better settings, or resume the search in `out`. Return what `paceline tune --json` prints.

    It takes what `train` takes, but `budget` is the time for the whole search. `load(result["best"])` is the
    winner.
    """
    from paceline.workflows.tuning.search import tune_from_config

    user_config = _build_user_config("tune", config, settings, overrides)
    return tune_from_config(user_config, os.fspath(out), trials, Watchers(make_callbacks(None, progress)))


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
    quantize: bool = False,
    reference: Any = None,
    overrides: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> Mapping[str, Any]:
    """Write a model as ONNX to the folder `output`, from which `load` predicts without torch.

    With the format "transformers", a generator that was pretrained is written for that library to load.
    `quantize` gives the network 8-bit weights. `reference` has rows for `drift` to compare with.
    """
    formats: dict[str, Any] = {"onnx": exporting.export, "transformers": exporting.export_generator}
    if format not in formats:
        raise PacelineError(f'There is no format "{format}". {suggest(format, formats)}')
    return formats[format](
        os.fspath(run), os.fspath(output), overrides or {}, trust_code, reference, quantize
    )


def _build_user_config(
    function: str, source: Any, settings: Mapping[str, Any], overrides: Mapping[str, Any] | None
) -> UserConfig:
    """Build the user's config from an API call's arguments. `function` names the call in errors."""
    for name in settings.keys() - Settings.__annotations__.keys():
        hint = suggest(name, Settings.__annotations__)
        raise TypeError(
            f"{function}() got an unexpected keyword argument '{name}'. {hint} Any other setting goes in "
            'overrides, as in overrides={"train.epochs": 5}.'
        )
    given = dict(settings)
    target, targets, inputs, exclude = (
        _to_column_names(name, given.pop(name, None)) for name in ("target", "targets", "inputs", "exclude")
    )
    given |= {"target": target + targets, "input": inputs, "exclude": exclude}
    given["series"] = _to_column_names("series", given.get("series"))

    def get_argument_name(name: str, column: str | None) -> str:
        """Return the name of the keyword argument that a flag came from, for use in messages."""
        return "inputs" if name == "input" else "targets" if column in targets else name

    return loading.load(source, options_to_flags(given, get_argument_name), overrides or {})


def _to_column_names(argument: str, value: Any) -> list[str]:
    """Return an argument as a list of column names. Raise if it holds a column's values instead."""
    if value is None:
        return []
    is_values = hasattr(value, "iloc") or (hasattr(value, "dtype") and argument == "target")
    is_single = isinstance(value, str | int) or not hasattr(value, "__iter__")
    names = [value] if is_single else list(value)
    if is_values or not all(isinstance(name, str | int) for name in names):
        raise PacelineError(
            f"{argument}: this takes the names of columns, and was given a {type(value).__name__}. Put the "
            "values in a column of the data and name that, or use paceline.sklearn."
        )
    return [str(name) for name in names]
