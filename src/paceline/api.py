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
    """Train a model, or resume the run that the same call began.

    Args:
        config: The data (a pandas or Polars frame, an Arrow table, a list of dicts or a path), a config file,
            or a dict of settings.
        out: The run's folder. By default it is under `runs/`, and is named after the data.
        overrides: Any key of the config, as in `{"train.epochs": 5}`.
        extend: Allow more epochs or steps than the run in `out` has.
        on_record: A function that is called with each record of `metrics.jsonl`.
        progress: Show a progress bar in a terminal or a notebook.
        **settings: The flags of `paceline train`: `target` or `targets`, `inputs`, `exclude`, `query`,
            `valid`, `test`, `folds`, `time`, `group`, `weight`, `preset`, `budget`, `recipe`, `pretrained`,
            `language`, `horizon` and `series`.

    Returns:
        The finished run, with its scores in `valid` and its model in `model`.

    Example:
        >>> run = paceline.train(frame, target="team", preset="fast")
        >>> run.valid["heads"]["team"]["accuracy"]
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
    """Show how the data would be read, and what is wrong with it, without training.

    Args:
        config: The data or the config, as for `train`.
        head: The number of rows to include as they were read.
        overrides: Any key of the config.
        **settings: The columns' roles, as for `train`.

    Returns:
        What `paceline check --json` prints.

    Example:
        >>> paceline.check(frame, target="team")["warnings"]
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
    """Search for better hyperparameters, or resume the search in `out`.

    Args:
        config: The data or the config, as for `train`.
        out: The search's folder.
        trials: The number of trials, counting the default settings as one. It is 20 without a `budget`.
        overrides: Keys of the config that stay fixed.
        progress: Show a progress bar.
        **settings: As for `train`, except that `budget` is the time for the whole search.

    Returns:
        What `paceline tune --json` prints. `best` is the winning run's folder.

    Example:
        winner = paceline.load(paceline.tune(frame, target="team", out="runs/search")["best"])
    """
    from paceline.workflows.tuning.search import tune_from_config

    user_config = _build_user_config("tune", config, settings, overrides)
    return tune_from_config(user_config, os.fspath(out), trials, Watchers(make_callbacks(None, progress)))


@python_messages()
def compare(*runs: Location | Sequence[Location], on: Any = None, trust_code: bool = False) -> Comparison:
    """Test whether each run is better or worse than the first, on the same rows.

    Args:
        *runs: Runs, or the paths of their folders.
        on: A frame or a file to score them all on, in place of their own held-out rows.
        trust_code: Import the custom classes that a model names.

    Returns:
        What `paceline compare --json` prints.

    Example:
        >>> smaller = paceline.train(frame, target="team", inputs="size", preset="fast")
        >>> paceline.compare(run, smaller)["verdicts"]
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
    """Write a model to a folder from which `load` predicts without torch.

    Args:
        run: A run, or the path of its folder.
        output: The folder to write. It must be new, empty or an earlier export.
        format: "onnx", or "transformers" for a pretrained text generator.
        overrides: Settings to save with the export, such as a head's `threshold`.
        trust_code: Import the custom classes that the model names.
        quantize: Store the network's weights in 8 bits.
        reference: Rows for `drift` to compare with, in place of the training rows.

    Returns:
        What `paceline export --json` prints.

    Example:
        >>> paceline.export(run, "exports/team", overrides={"heads.team.threshold": "f1"})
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
        if name == "input":
            return "inputs"
        return "targets" if column in targets else name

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
