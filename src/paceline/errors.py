"""Defines the errors that the user can fix, and formats the text that goes into them."""

import contextlib
import difflib
import importlib.util
from collections.abc import Iterable, Iterator
from types import ModuleType

from paceline.telemetry import disable_telemetry

_RUNTIME_EXTRAS = {"tokenizers": "pretrained", "fastexcel": "excel"}
"""The libraries that the full distribution always has, and the runtime only with an extra."""


class PacelineError(Exception):
    """Reports a problem in the input, settings or environment, with its location, cause and remedy."""


class RankLost(RuntimeError):
    """Another process of the run died or fell silent."""


def require_format(version: object, newest: int, location: str, what: str) -> None:
    """Raise if a stored format version is newer than `newest`, the one that this release writes."""
    if isinstance(version, int) and version > newest:
        raise PacelineError(
            f"{location}: {what} has format {version}, and this Paceline reads up to format {newest}. "
            "Upgrade Paceline to use it."
        )


def find_closest(name: str, choices: Iterable[str]) -> str | None:
    """Return the choice that `name` is most likely a misspelling of, or None if none is close."""
    by_folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.6)
    return by_folded[matches[0]] if matches else None


def suggest(name: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the nearest choice, or lists the choices when none is near."""
    choices = list(choices)
    if match := find_closest(name, choices):
        return f'Did you mean "{match}"?'
    return f"Choose from {quote_all(choices, limit=20)}."


def quote_all(values: Iterable[object], limit: int = 5) -> str:
    """Return the first `limit` values, quoted and comma-separated, with a count of the rest."""
    texts = [f'"{shorten(str(value))}"' for value in values]
    more = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more


def shorten(text: str, width: int = 60) -> str:
    """Return the text on one line, truncated to `width`, with control characters made visible."""
    truncated = text if len(text) <= width else text[: width - 1] + "…"
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in truncated)


def escape_controls(text: str) -> str:
    """Escape control characters, so that escape codes in the data cannot reach the terminal."""
    return "".join(c if c in "\n\t" or c >= "\xa0" or " " <= c < "\x7f" else repr(c)[1:-1] for c in text)


def pluralize(count: int, noun: str, plural: str | None = None) -> str:
    """Return a count with its noun in the singular or plural, such as "1,200 rows"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_duration(seconds: float) -> str:
    """Return a duration as text, such as "4.2 s" or "1 h 5 min"."""
    minutes, rest = divmod(round(seconds), 60)
    if seconds < 60:
        return f"{seconds:.1f} s"
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    disable_telemetry()
    try:
        return importlib.import_module(module)
    except ImportError as error:
        is_in_runtime = extra in ("s3", "gcs", "postgres", "stats")
        raise _missing_library(purpose, module, extra, is_in_runtime) from error


def require_training_libraries() -> None:
    """Raise before any work is done if this is the runtime distribution."""
    if _is_runtime():
        raise _missing_library("Training", "torch")


@contextlib.contextmanager
def explain_missing_library() -> Iterator[None]:
    """Say what to install if the block imports a library that the runtime distribution lacks."""
    try:
        yield
    except ModuleNotFoundError as error:
        if not _is_runtime() or error.name not in ("torch", "lightgbm", "scipy", *_RUNTIME_EXTRAS):
            raise
        extra = _RUNTIME_EXTRAS.get(error.name, "")
        raise _missing_library("This", error.name, extra, is_in_runtime=bool(extra)) from None


def _missing_library(
    purpose: str, module: str, extra: str = "", is_in_runtime: bool = False
) -> PacelineError:
    """Return an error with the command that installs a library, in whichever distribution this is."""
    note, command = "", f'pip install ".[{extra}]"' if extra else "pip install ."
    if _is_runtime() and is_in_runtime:
        command = f'pip install "./runtime[{extra}]"'
    elif _is_runtime():
        note, command = ": paceline-runtime only runs exports", f"pip uninstall paceline-runtime; {command}"
    return PacelineError(
        f"{purpose} needs {module}, which is not installed{note}. In Paceline's source folder, run: {command}"
    )


def _is_runtime() -> bool:
    return not any(importlib.util.find_spec(name) for name in ("torch", "lightgbm"))
