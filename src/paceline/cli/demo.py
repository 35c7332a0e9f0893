"""The `demo` command, which prints and then runs the commands that a new user would type.

Its data comes from Python itself: the standard library's docstrings and the language reference.
"""

import ast
import contextlib
import csv
import re
import shlex
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from paceline import storage
from paceline.cli.arguments import Overrides
from paceline.cli.console import format_table, print_result
from paceline.errors import PacelineError, quote_all, shorten

SHOWN_ROWS = 8
LINES = [
    "the function returns the value of the expression .",
    "the value returns of expression the function the .",
    "if the object is a class , an exception is raised .",
    "if is object the class a , raised an is exception .",
]
PACKAGES = "asyncio email http importlib logging multiprocessing unittest urllib xml"
TEST_SHARE = 8
"""One row in this many goes to the test file."""


def demo(
    context: typer.Context,
    out: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Where to keep the data and the runs.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Train a classifier and a language model on text that ships with Python."""
    folder = out or tempfile.mkdtemp(prefix="paceline-demo-")
    storage.make_folder(folder)

    def train(arguments: str) -> None:
        _print_command(words := ["train", *arguments.split(), *(overrides or ())])
        command = context.find_root().command
        command.invoke(command.make_context("paceline", words))

    with contextlib.chdir(storage.local_path(folder)):
        _write_data(folder)

        print_result(
            "1. From a docstring, tell its package, and whether it belongs to a function or a class."
        )
        train("docstrings.csv --target package --target kind --test held-out.csv --out classifier")
        _print_command(["predict", "classifier", "held-out.csv"])
        _show_predictions()

        print_result("\n2. Learn the language reference, to tell a sentence like its own from a jumbled one.")
        train("reference.txt --language --preset fast --out writer")
        _print_command(["predict", "writer", "lines.txt", "--lines"])
        _show_perplexities()
    print_result(f"\nThe data, the models and their reports are in {folder}.")


def _write_data(folder_name: str) -> None:
    """Write the demo's files to the working folder. Raise if that would overwrite a different file."""
    with tempfile.TemporaryDirectory(prefix="paceline-demo-") as staged:
        write_docstrings(Path(staged, "docstrings.csv"), Path(staged, "held-out.csv"))
        write_reference(Path(staged, "reference.txt"))
        Path(staged, "lines.txt").write_text("".join(f"{line}\n" for line in LINES), encoding="utf-8")
        files = {file.name: file.read_bytes() for file in sorted(Path(staged).iterdir())}
    if conflicts := [name for name in files if storage.exists(name) and storage.read(name) != files[name]]:
        raise PacelineError(
            f"{folder_name}: the demo would replace {quote_all(conflicts)}. Name another folder with --out."
        )
    for name, content in files.items():
        storage.write(name, content)


def _print_command(words: list[str]) -> None:
    print(f"\n$ paceline {shlex.join(words)}", flush=True)


def _show_predictions() -> None:
    """Print a sample of the demo classifier's predictions on the held-out rows."""
    from paceline.families import load

    model: Any = load("classifier")
    rows = model.predict("held-out.csv")
    cells = [
        [
            shorten(row["docstring"], 50),
            f"{row['package']} {row['kind']}",
            f"{row['package_predicted']} {row['kind_predicted']}",
            f"{row['package_confidence']:.0%}",
        ]
        for row in rows[:: max(1, len(rows) // SHOWN_ROWS)]
    ]
    print_result(format_table([["docstring", "truth", "predicted", "sure"], *cells], left=3))


def _show_perplexities() -> None:
    """Print the demo language model's perplexity on each of the example lines."""
    from paceline.run.family import Options
    from paceline.workflows.predict import predict

    tables = predict("writer", "lines.txt", None, (), False, Options(lines=True))
    rows = [row for table in tables for row in table.to_pylist()]
    print_result(
        format_table([["line", "perplexity"], *([row["line"], f"{row['perplexity']:,.0f}"] for row in rows)])
    )


def write_docstrings(train: Path, test: Path) -> None:
    """Write training and test CSV files of docstrings, each labelled with its package and kind."""
    rows = list({row[0]: row for row in _iter_docstrings()}.values())
    if len(rows) < 100:
        raise PacelineError(
            "This Python has no source for its standard library, which the demo reads. Use a full one."
        )
    for path, held_out in ((train, False), (test, True)):
        with path.open("w", newline="", encoding="utf-8") as file:
            split_rows = [row for i, row in enumerate(rows) if (i % TEST_SHARE == 0) == held_out]
            csv.writer(file).writerows([("docstring", "package", "kind"), *split_rows])


def write_reference(path: Path) -> None:
    """Write the language reference's prose in lower case, one paragraph a line, with punctuation spaced."""
    from pydoc_data.topics import topics

    paragraphs = (part for topic in topics.values() for part in topic.split("\n\n"))
    lines = (
        " ".join(re.findall(r"\w[\w'’-]*|[.,;:]", part.lower()))
        for part in paragraphs
        if re.match(r" *[A-Z]\w* ", part)
    )
    path.write_text("".join(f"{line}\n" for line in dict.fromkeys(lines)), encoding="utf-8")


def _iter_docstrings() -> Iterator[tuple[str, str, str]]:
    """Yield each docstring's first 40 words, its package, and whether it is a class's or a function's."""
    for package in PACKAGES.split():
        for path in sorted(Path(sysconfig.get_path("stdlib"), package).rglob("*.py")):
            nodes = [] if "test" in path.parent.parts[-2:] else ast.walk(ast.parse(path.read_bytes()))
            for node in nodes:
                if not isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                    continue
                if words := (ast.get_docstring(node) or "").split()[:40]:
                    yield " ".join(words), package, "class" if isinstance(node, ast.ClassDef) else "function"
