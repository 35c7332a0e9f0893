"""The `demo` command, which prints and then runs the commands that a new user would type.

Its data comes from Python's standard library and language reference, except the sales, which are made up.
"""

import ast
import contextlib
import csv
import datetime
import functools
import random
import re
import shlex
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator, Sequence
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
FUNCTION_COLUMNS = "module package is_private arguments statements branches calls documented"
TEST_SHARE = 8
"""One row in this many goes to the test file."""


def demo(
    context: typer.Context,
    out: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Where to keep the data and the runs.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Train on a table, on sales, on labelled text and on a corpus, with no download."""
    folder = out or tempfile.mkdtemp(prefix="paceline-demo-")
    storage.make_folder(folder)

    def train(arguments: str) -> None:
        _print_command(words := ["train", *arguments.split(), *(overrides or ())])
        command = context.find_root().command
        command.invoke(command.make_context("paceline", words))

    with contextlib.chdir(storage.local_path(folder)):
        _write_data(folder)

        print_result("1. A table: from the shape of a function, predict whether it has a docstring.")
        train("functions.csv --target documented --group module --out table")

        print_result("\n2. A forecast: the next two weeks of three made-up shops.")
        train("sales.csv --target units --time date --series shop --horizon 14 --out forecast")
        print_result("\n$ head -4 forecast/forecast.csv")
        print_result("\n".join(Path("forecast/forecast.csv").read_text().splitlines()[:4]))

        print_result("\n3. Text: from a docstring, predict its package, and whether it describes a class.")
        train("docstrings.csv --target package --target kind --test held-out.csv --out classifier")
        _print_command(["predict", "classifier", "held-out.csv"])
        _show_predictions()

        print_result("\n4. A language model: tell a sentence of the language reference from a jumbled one.")
        train("reference.txt --language --preset fast --out writer")
        _print_command(["predict", "writer", "lines.txt", "--lines"])
        _show_perplexities()
    print_result(f"\nThe data, the models and their reports are in {folder}.")


def _write_data(folder_name: str) -> None:
    """Write the demo's files to the working folder. Raise if that would overwrite a different file."""
    with tempfile.TemporaryDirectory(prefix="paceline-demo-") as staged:
        write_docstrings(Path(staged, "docstrings.csv"), Path(staged, "held-out.csv"))
        _write_csv(Path(staged, "functions.csv"), FUNCTION_COLUMNS, _iter_functions())
        _write_csv(Path(staged, "sales.csv"), "shop date units", _iter_sales())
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
    print_result(format_table([["docstring", "truth", "predicted", "confidence"], *cells], left=3))


def _show_perplexities() -> None:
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
        split_rows = (row for i, row in enumerate(rows) if (i % TEST_SHARE == 0) == held_out)
        _write_csv(path, "docstring package kind", split_rows)


def _write_csv(path: Path, columns: str, rows: Iterable[Sequence[Any]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns.split(), *rows])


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


@functools.cache
def _definitions() -> list[tuple[str, str, ast.ClassDef | ast.FunctionDef]]:
    """Return the classes and functions of a few standard packages, each with its package and module."""
    return [
        (package, f"{package}.{path.stem}", node)
        for package in PACKAGES.split()
        for path in sorted(Path(sysconfig.get_path("stdlib"), package).rglob("*.py"))
        if "test" not in path.parent.parts[-2:]
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ClassDef | ast.FunctionDef)
    ]


def _iter_docstrings() -> Iterator[tuple[str, str, str]]:
    """Yield each docstring's first 40 words, its package, and whether it is a class's or a function's."""
    for package, _, node in _definitions():
        if words := (ast.get_docstring(node) or "").split()[:40]:
            yield " ".join(words), package, "class" if isinstance(node, ast.ClassDef) else "function"


def _iter_functions() -> Iterator[Sequence[Any]]:
    """Yield the `FUNCTION_COLUMNS` of each function. A docstring is not counted as a statement."""
    for package, module, node in _definitions():
        if isinstance(node, ast.FunctionDef):
            is_documented, parts = ast.get_docstring(node) is not None, list(map(type, ast.walk(node)))
            sizes = len(node.args.args), len(node.body) - is_documented, *map(parts.count, (ast.If, ast.Call))
            yield module, package, node.name.startswith("_"), *sizes, is_documented


def _iter_sales() -> Iterator[Sequence[Any]]:
    """Yield a year of daily sales for three shops, which grow slowly and peak at weekends."""
    noise = random.Random(0)
    for shop, level in {"north": 40, "centre": 120, "harbour": 70}.items():
        for day in range(365):
            date = datetime.date(2025, 1, 1) + datetime.timedelta(day)
            mean = level * (1 + day / 1000) * (1.4 if date.weekday() > 4 else 1)
            yield shop, date, round(noise.gauss(mean, mean**0.5))
