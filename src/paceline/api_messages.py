"""Messages are written for the command. A program is told of arguments and functions in place of flags."""

import contextlib
import logging
import re
from collections.abc import Iterator

from paceline import notices
from paceline.errors import PacelineError

_PHRASES = {
    "--trust-code, or trust_code=True in Python": "trust_code=True",
    "--on FILE": "on=FILE",
    "with -o": "with output=",
    "`paceline predict`": "`predict`",
    "train command": "call of `train`",
    "its own command": "its own call",
    "the command": "the call",
}
_SWITCHES = ("extend", "language", "pretrained", "probabilities", "explain", "trust-code")
_RENAMED = {"input": "inputs"}
_PART = re.compile(
    "|".join(
        [
            r'"[^"\n]*"',  # the user's own text, which is left alone
            *map(re.escape, _PHRASES),
            r"(?<![^\s(])--(?P<role>time|group) (?!or |alone)(?P<column>'[^']*'|\S*[^\s.])",
            r"(?<![^\s(])--(?P<flag>[a-z]+(?:-[a-z]+)?)(?![\w/-]|\.\w)(?: (?P<count>\d+)\b)?",
        ]
    )
)


def for_programs(message: str) -> str:
    def reworded(part: re.Match[str]) -> str:
        if part["role"]:
            return f'{part["role"]}="{part["column"].strip(chr(39))}"'
        if flag := part["flag"]:
            value = "True" if flag in _SWITCHES else part["count"] or ""
            return f"{_RENAMED.get(flag, flag).replace('-', '_')}={value}"
        return _PHRASES.get(part[0], part[0])

    return _PART.sub(reworded, message)


@contextlib.contextmanager
def addressing_programs() -> Iterator[None]:
    """For a public function, as a decorator: its errors and notices are reworded."""

    def reword(record: logging.LogRecord) -> bool:
        record.msg = for_programs(str(record.msg))
        return True

    notices.logger.addFilter(reword)
    try:
        yield
    except PacelineError as error:
        error.args = (for_programs(str(error)),)
        raise
    finally:
        notices.logger.removeFilter(reword)
