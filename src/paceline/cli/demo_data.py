"""Real text that every Python has: the standard library's docstrings and the language reference."""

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
"""One row in this many."""


def write_docstrings(train: Path, test: Path) -> None:
    rows = list({row[0]: row for row in _docstrings()}.values())
    if len(rows) < 100:
        raise PacelineError(
            "This Python has no source for its standard library, which the demo reads. Use a full one."
        )
    for path, held_out in ((train, False), (test, True)):
        with path.open("w", newline="", encoding="utf-8") as file:
            own = [row for i, row in enumerate(rows) if (i % TEST_SHARE == 0) == held_out]
            csv.writer(file).writerows([("docstring", "package", "kind"), *own])


def write_reference(path: Path) -> None:
    """One paragraph of prose a line, with spaces around the punctuation."""
    from pydoc_data.topics import topics

    paragraphs = (part for topic in topics.values() for part in topic.split("\n\n"))
    lines = (
        " ".join(re.findall(r"\w[\w'’-]*|[.,;:]", part.lower()))
        for part in paragraphs
        if re.match(r" *[A-Z]\w* ", part)
    )
    path.write_text("".join(f"{line}\n" for line in dict.fromkeys(lines)), encoding="utf-8")


def _docstrings() -> Iterator[tuple[str, str, str]]:
    for package in PACKAGES:
        for path in sorted(Path(sysconfig.get_path("stdlib"), package).rglob("*.py")):
            nodes = [] if "test" in path.parent.parts[-2:] else ast.walk(ast.parse(path.read_bytes()))
            for node in nodes:
                if not isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                    continue
                if words := (ast.get_docstring(node) or "").split()[:40]:
                    yield " ".join(words), package, "class" if isinstance(node, ast.ClassDef) else "function"
