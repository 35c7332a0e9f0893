"""The arguments that several commands share, and the config keys that they stand for."""

import dataclasses
import functools
import inspect
import json
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from paceline.config.user_config import UserConfig

Command = Callable[..., None]

Overrides = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings, such as train.epochs=5.")
]
RunArgument = Annotated[str, Argument(metavar="RUN", help="A run, its model folder, or an export.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Import the classes of your own that the model names.")
]
Query = Annotated[
    str | None, Option(metavar="SQL", help="The rows to read from a SQLite file or a postgresql:// URL.")
]
Verbatim = Annotated[
    bool, Option("--verbatim", help="In CSV, do not escape cells that a spreadsheet would run.")
]


@dataclasses.dataclass(frozen=True)
class DataArguments:
    """The arguments of every command that starts from data or a config."""

    source: Annotated[str, Argument(help="A data file, glob, folder, URL or database, or a config.")]
    overrides: Overrides = None
    target: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column to predict. Repeat it for more.")
    ] = None
    input: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column to read. By default, all useful ones.")
    ] = None
    query: Query = None
    language: Annotated[bool, Option("--language", help="Train a language model on plain text.")] = False
    valid: Annotated[
        str | None, Option(metavar="FILE|SHARE", help="Validation data, or the share to hold out.")
    ] = None
    folds: Annotated[int | None, Option(metavar="K", help="Cross-validate in this many folds.")] = None
    time: Annotated[
        str | None, Option(metavar="COLUMN", help="Validate on the latest rows by this column.")
    ] = None
    horizon: Annotated[
        int | None,
        Option(metavar="N", help="Forecast this many steps along --time. --input is then known ahead."),
    ] = None
    series: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="A column that tells series apart. Repeat it for more."),
    ] = None
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Keep each value's rows on one side of a split.")
    ] = None
    weight: Annotated[str | None, Option(metavar="COLUMN", help="How much each row counts.")] = None
    exclude: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column to leave out. Repeat it for more.")
    ] = None
    test: Annotated[str | None, Option(metavar="FILE", help="Data to score once, at the end.")] = None
    preset: Annotated[str | None, Option(metavar="NAME", help="fast, balanced (the default) or best.")] = None
    recipe: Annotated[
        str | None, Option(metavar="NAME", help="Settings to start from, such as zaremba-small.")
    ] = None
    pretrained: Annotated[
        bool,
        Option("--pretrained", help="Start from pretrained models, for text, images, titles and language."),
    ] = False

    def user_config(self, **other_flags: Any) -> "UserConfig":
        """Build the user's config from the data or config file, the flags and the KEY=VALUE overrides."""
        from paceline.config import loading
        from paceline.config.flags import options_to_flags

        given = vars(self) | other_flags
        source, overrides = given.pop("source"), given.pop("overrides")
        if re.fullmatch(r"\d*\.?\d+", self.valid or ""):
            given["valid"] = float(given["valid"])
        flags = options_to_flags(
            given, lambda name, column: f"--{name}" if column is None else f"--{name} {column}"
        )
        return loading.load(source, flags, overrides or ())


def with_query(overrides: list[str] | None, query: str | None) -> list[str]:
    """Return a command's overrides, with the one that `--query` stands for."""
    from_query = [f"data.read.query={json.dumps(query, ensure_ascii=False)}"] if query else []
    return [*(overrides or ()), *from_query]


def takes_data(*without: str) -> Callable[[Command], Command]:
    """Give a command the flags of `DataArguments`, except `without`, and pass them as its first argument."""
    shared = {n: p for n, p in inspect.signature(DataArguments).parameters.items() if n not in without}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            command(DataArguments(**{name: arguments.pop(name) for name in shared}), **arguments)

        _, *others = inspect.signature(command).parameters.values()
        run.__signature__ = inspect.Signature([*shared.values(), *others])  # type: ignore[attr-defined]
        return run

    return decorate
