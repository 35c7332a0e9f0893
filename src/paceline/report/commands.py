"""Commands that a user can paste, made from what a run was given."""

import os
import re
import shlex
from collections.abc import Iterator
from typing import Any

from paceline.config.flags import KEYS
from paceline.config.loading import is_path_key
from paceline.config.user_config import IN_MEMORY, Key, lookup, override
from paceline.run.record import RunRecord

_FLAGS = {key: name for name, key in KEYS.items()}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\udc80-\udcff]")


def command(*words: str) -> str:
    """Return a `paceline` command for a POSIX shell."""
    return " ".join(map(_shell_word, ["paceline", *words]))


def _shell_word(word: str) -> str:
    """A control character is spelled as an escape, since neither a terminal nor a page would keep it."""
    if not _CONTROL.search(word):
        return shlex.quote(word)
    escaped = word.replace("\\", "\\\\").replace("'", "\\'")
    return (
        "$'" + _CONTROL.sub(lambda c: "".join(f"\\x{byte:02x}" for byte in os.fsencode(c[0])), escaped) + "'"
    )


def short_path(location: str) -> str:
    """Return a path as briefly as it can be typed, yet not so that it reads as a flag, a home or a share."""
    if location in (IN_MEMORY, "-"):
        return "FILE"
    path = location.removeprefix(os.getcwd() + os.sep)
    is_misread = re.match(r"-|\d*\.?\d+$", path) or (path != location and path.startswith("~"))
    return f"./{path}" if is_misread else path


def predict_command(run: str) -> str:
    """Return the command that predicts with a run or an export."""
    return command("predict", short_path(run), "FILE")


def train_command(record: RunRecord, out: str, changes: dict[Key, Any], *more: str) -> str:
    """The run's own, with some settings changed. None leaves one out."""
    settings = record.settings
    values = {
        key: lookup(settings, key) for key in record.stated if key[:2] != ("data", "infer_inputs")
    } | changes
    values.pop(("data", "train"), None)
    left_out = changes.get(("data", "exclude")) or []
    values = {
        key: value
        for key, value in values.items()
        if key[0] != "inputs" or key[1:2] not in [(n,) for n in left_out]
    }
    named = {key[1] for key in values if key[0] == "inputs" and len(key) > 1}
    lists_inputs = named and named >= set(settings["inputs"]) - set(left_out)
    words = ["train", short_path(settings["data"]["train"])]
    words += [word for name in settings.get("heads") or () for word in ("--target", name)]
    words += [word for name in sorted(named) if lists_inputs for word in ("--input", name)]
    words += ["--language"] if settings.get("language") else []
    words += [word for key, value in values.items() for word in _words(key, value)]
    return command(*words, *more, "--out", out)


def _words(key: Key, value: Any) -> Iterator[str]:
    if value is None or isinstance(value, dict):
        return
    value = short_path(value) if is_path_key(key) and isinstance(value, str) else value
    if key not in _FLAGS:
        yield override(key, value)
    elif isinstance(value, bool):
        yield from [f"--{_FLAGS[key]}"] * value
    else:
        for own in value if isinstance(value, list) else [value]:
            yield from (f"--{_FLAGS[key]}", str(own))
