"""The arguments that several commands share, and the config keys that they stand for."""

import re
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from paceline.config.user_config import UserConfig


Source = Annotated[
    str, typer.Argument(help="A data file, glob, folder or URL, or a config.", show_default=False)
]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings, such as train.epochs=5.", show_default=False),
]
RunArgument = Annotated[
    str, typer.Argument(metavar="RUN", help="A run, its model folder, or an export.", show_default=False)
]
Targets = Annotated[
    list[str] | None,
    typer.Option("--target", metavar="COLUMN", help="A column to predict. Repeat it for more."),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="COLUMN", help="A column to read. By default, all useful ones."),
]
IsLanguage = Annotated[bool, typer.Option("--language", help="Train a language model on plain text.")]
Valid = Annotated[
    str | None,
    typer.Option("--valid", metavar="FILE|SHARE", help="Validation data, or the share to hold out."),
]
Folds = Annotated[int | None, typer.Option("--folds", metavar="K", help="Cross-validate in this many folds.")]
Time = Annotated[
    str | None, typer.Option("--time", metavar="COLUMN", help="Validate on the latest rows by this column.")
]
Group = Annotated[
    str | None,
    typer.Option("--group", metavar="COLUMN", help="Keep each value's rows on one side of a split."),
]
Weight = Annotated[str | None, typer.Option("--weight", metavar="COLUMN", help="How much each row counts.")]
Exclude = Annotated[
    list[str] | None,
    typer.Option("--exclude", metavar="COLUMN", help="A column to leave out. Repeat it for more."),
]
Test = Annotated[str | None, typer.Option("--test", metavar="FILE", help="Data to score once, at the end.")]
Recipe = Annotated[
    str | None,
    typer.Option("--recipe", metavar="NAME", help="Settings to start from, such as zaremba-small."),
]
Preset = Annotated[
    str | None, typer.Option("--preset", metavar="NAME", help="fast, balanced (the default) or best.")
]
IsPretrained = Annotated[
    bool,
    typer.Option("--pretrained", help="Start from pretrained models, for text, images, titles and language."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Import the classes of your own that the model names.")
]
Verbatim = Annotated[
    bool, typer.Option("--verbatim", help="In CSV, do not escape cells that a spreadsheet would run.")
]
Cache = Annotated[
    int,
    typer.Option(
        "--cache",
        metavar="TOKENS",
        help="For a language model: the size of a neural cache, such as 2000.",
        show_default=False,
    ),
]


def data_flags(*values: Any) -> dict[str, Any]:
    """Return a dict of --valid, --folds, --time, --group, --weight and --exclude, given in that order."""
    return dict(zip(("valid", "folds", "time", "group", "weight", "exclude"), values, strict=True))


def build_user_config(
    source: str,
    overrides: list[str] | None,
    targets: list[str] | None,
    inputs: list[str] | None,
    language: bool = False,
    **other_flags: Any,
) -> "UserConfig":
    """Build the user's config from a command's data or config file, flags and KEY=VALUE overrides."""
    from paceline.config import loading
    from paceline.config.flags import options_to_flags

    if re.fullmatch(r"\d*\.?\d+", other_flags.get("valid") or ""):
        other_flags["valid"] = float(other_flags["valid"])
    given = {"target": targets, "input": inputs, "language": language, **other_flags}
    flags = options_to_flags(
        given, lambda name, column: f"--{name}" if column is None else f"--{name} {column}"
    )
    return loading.load(source, flags, overrides or ())
