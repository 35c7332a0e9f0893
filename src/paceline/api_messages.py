"""Rewords command-line messages for Python callers, who have arguments and functions in place of flags."""

import contextlib
import logging
import re
from collections.abc import Iterator

from paceline import notices
from paceline.errors import PacelineError, explain_missing_library

_PHRASES = {
    "--trust-code, or trust_code=True in Python": "trust_code=True",
    "--on FILE": "on=FILE",
    "with -o": "with output=",
    "`paceline predict`": "`predict`",
    "train command": "call of `train`",
    "its own command": "its own call",
    "the command": "the call",
}
_BOOLEAN_FLAGS = ("extend", "language", "pretrained", "probabilities", "explain", "trust-code", "quantize")
_ARGUMENT_NAMES = {"input": "inputs"}
_CLI_TERM = re.compile(
    "|".join(
        [
            r'"[^"\n]*"',  # the user's own text, which is left alone
            *map(re.escape, _PHRASES),
            r"(?<![^\s(])--(?P<role>time|group) (?!or |alone)(?P<column>'[^']*'|\S*[^\s.])",
            r"(?<![^\s(])--(?P<flag>[a-z]+(?:-[a-z]+)?)(?![\w/-]|\.\w)(?: (?P<count>\d+)\b)?",
        ]
    )
)


def reword_for_python(message: str) -> str:
    """Return a message with its command-line flags and phrases replaced by their Python equivalents."""

    def replacement(match: re.Match[str]) -> str:
        if match["role"]:
            return f'{match["role"]}="{match["column"].strip(chr(39))}"'
        if flag := match["flag"]:
            value = "True" if flag in _BOOLEAN_FLAGS else match["count"] or ""
            return f"{_ARGUMENT_NAMES.get(flag, flag).replace('-', '_')}={value}"
        return _PHRASES.get(match[0], match[0])

    return _CLI_TERM.sub(replacement, message)


@contextlib.contextmanager
def python_messages() -> Iterator[None]:
    """Reword the errors and notices of a public function for Python callers. Use it as a decorator."""

    def reword(record: logging.LogRecord) -> bool:
        record.msg = reword_for_python(str(record.msg))
        return True

    notices.logger.addFilter(reword)
    try:
        with explain_missing_library():
            yield
    except PacelineError as error:
        error.args = (reword_for_python(str(error)),)
        raise
    finally:
        notices.logger.removeFilter(reword)
