"""The demo's data, taken from Python itself: the standard library's docstrings and the language reference."""

import ast
import csv
import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from paceline.errors import PacelineError

PACKAGES = (
    "asyncio",
    "email",
    "http",
    "importlib",
    "logging",
    "multiprocessing",
    "unittest",
    "urllib",
    "xml",
)
TEST_SHARE = 8
"""One row in this many goes to the test file."""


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
    for package in PACKAGES:
        for path in sorted(Path(sysconfig.get_path("stdlib"), package).rglob("*.py")):
            nodes = [] if "test" in path.parent.parts[-2:] else ast.walk(ast.parse(path.read_bytes()))
            for node in nodes:
                if not isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                    continue
                if words := (ast.get_docstring(node) or "").split()[:40]:
                    yield " ".join(words), package, "class" if isinstance(node, ast.ClassDef) else "function"
