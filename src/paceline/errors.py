"""Errors that the user can mend, and the words that go into them."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

from paceline.telemetry import disable_telemetry


class PacelineError(Exception):
    """A fault in the input, the settings or the environment. The message gives place, cause and remedy."""


class RankLost(RuntimeError):
    """Another process of the run died or fell silent."""


def require_format(found: object, newest: int, place: str, what: str) -> None:
    """`newest` is the format that this version writes."""
    if isinstance(found, int) and found > newest:
        raise PacelineError(
            f"{place}: {what} has format {found}, and this Paceline reads up to format {newest}. "
            "Upgrade Paceline to use it."
        )


def closest(name: str, choices: Iterable[str]) -> str | None:
    """The choice that `name` is most likely a misspelling of."""
    by_folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.6)
    return by_folded[matches[0]] if matches else None


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or lists the choices when none is near."""
    choices = list(choices)
    if match := closest(name, choices):
        return f'Did you mean "{match}"?'
    return f"Choose from {quoted(choices, limit=20)}."


def quoted(values: Iterable[object], limit: int = 5) -> str:
    """Values as a short list for a message."""
    texts = [f'"{shorten(str(value))}"' for value in values]
    more = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more


def shorten(text: str, width: int = 60) -> str:
    """Text on one line, with control characters made visible."""
    cut = text if len(text) <= width else text[: width - 1] + "…"
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in cut)


def harmless(text: str) -> str:
    """A cell's escape codes must not reach the terminal."""
    return "".join(c if c in "\n\t" or c >= "\xa0" or " " <= c < "\x7f" else repr(c)[1:-1] for c in text)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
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
        raise PacelineError(
            f"{purpose} needs {module}, which is not installed. "
            f'In Paceline\'s source folder, run: pip install ".[{extra}]"'
        ) from error
