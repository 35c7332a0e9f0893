"""The API functions that start from data: `train`, `check` and `tune`."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

from paceline.api.arguments import Location, Settings, build_user_config
from paceline.api_messages import python_messages, reword_for_python
from paceline.callbacks.hook import OnRecord, make_callbacks
from paceline.config.user_config import IN_MEMORY, UserConfig
from paceline.engine.jobs import Watchers
from paceline.families import family_of
from paceline.workflows import train as training
from paceline.workflows.finished import Run

if TYPE_CHECKING:
    from paceline.workflows.tuning.search import TuneResult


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
    The command's flags are arguments: `target` or `targets`, `inputs`, `exclude`, `valid`, `test`, `folds`,
    `time`, `group`, `weight`, `preset`, `budget`, `recipe`, `pretrained` and `language`. `overrides` sets any
    other key, as in `{"train.epochs": 5}`.

    Without `out`, the run gets a folder under `runs/`. With `extend`, it may be given more epochs or steps
    than it had. `on_record` is called with each record of `metrics.jsonl`. `progress` shows a bar in a
    terminal or a notebook.
    """
    user_config = build_user_config("train", config, settings, overrides)
    watcher = Watchers(make_callbacks(on_record, progress))
    if (folder := user_config.out if out is None else os.fspath(out)) is None:
        train_request = training.open_request_in_numbered_folder(
            user_config, _choose_default_folder(user_config), extend
        )
    else:
        train_request = training.open_request(user_config, folder, extend)
    return Run.at(train_request.request.folder.location, training.train(train_request, watcher))


@python_messages()
def check(
    config: Any, *, head: int = 0, overrides: Mapping[str, Any] | None = None, **settings: Unpack[Settings]
) -> dict[str, Any]:
    """Return what was read from the data and what is wrong with it, as `paceline check --json` does.

    It takes what `train` takes. The first `head` rows are included as they were read.
    """
    user_config = build_user_config("check", config, settings, overrides)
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

    user_config = build_user_config("tune", config, settings, overrides)
    return tune_from_config(user_config, os.fspath(out), trials, Watchers(make_callbacks(None, progress)))


def _choose_default_folder(user_config: UserConfig) -> str:
    """Return a folder under `runs/`, named after the data file, or after the targets for in-memory data."""
    source = user_config.get("data", "train") or ""
    return training.default_folder(
        "-".join(user_config.get("heads") or ()) if source == IN_MEMORY else source
    )
