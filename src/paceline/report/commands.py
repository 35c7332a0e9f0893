"""Build commands that a user can paste into a shell, from a run's settings."""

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
    return " ".join(map(_quote_for_shell, ["paceline", *words]))


def _quote_for_shell(word: str) -> str:
    """Quote a word, escaping control characters because neither a terminal nor a page would keep them."""
    if not _CONTROL.search(word):
        return shlex.quote(word)
    escaped = word.replace("\\", "\\\\").replace("'", "\\'")
    escaped = _CONTROL.sub(lambda c: "".join(f"\\x{byte:02x}" for byte in os.fsencode(c[0])), escaped)
    return f"$'{escaped}'"


def short_path(location: str) -> str:
    """Return the shortest form of a path that cannot be misread as a flag, a home folder or a fraction."""
    if location in (IN_MEMORY, "-"):
        return "FILE"
    path = location.removeprefix(os.getcwd() + os.sep)
    is_misread = re.match(r"-|\d*\.?\d+$", path) or (path != location and path.startswith("~"))
    return f"./{path}" if is_misread else path


def predict_command(run: str) -> str:
    """Return the command that predicts with a run or an export."""
    return command("predict", short_path(run), "FILE")


def export_command(run: str, setting: str) -> str:
    """Return the command that exports a run to a folder beside it."""
    return command("export", short_path(run), "-o", f"{short_path(run).rstrip('/')}-export", setting)


def forecast_command(run: str) -> str:
    return command("forecast", short_path(run), "FILE", "--interval", "0.9")


def train_command(record: RunRecord, out: str, changes: dict[Key, Any], *extra_arguments: str) -> str:
    """Return the run's own train command with `changes` applied. A change to None drops that setting."""
    settings = record.settings
    stated = {key: lookup(settings, key) for key in record.stated if key[:2] != ("data", "infer_inputs")}
    excluded = changes.get(("data", "exclude")) or []
    dropped = [("data", "train"), *(("inputs", name) for name in excluded)]
    values = {key: value for key, value in (stated | changes).items() if key[:2] not in dropped}
    named_inputs = {key[1] for key in values if key[0] == "inputs" and len(key) > 1}
    lists_inputs = named_inputs and named_inputs >= set(settings["inputs"]) - set(excluded)
    words = ["train", short_path(settings["data"]["train"])]
    words += [word for name in settings.get("heads") or () for word in ("--target", name)]
    words += [word for name in sorted(named_inputs) if lists_inputs for word in ("--input", name)]
    words += ["--language"] if settings.get("language") else []
    words += [word for key, value in values.items() for word in _format_setting(key, value)]
    return command(*words, *extra_arguments, "--out", out)


def _format_setting(key: Key, value: Any) -> Iterator[str]:
    """Yield the command-line words for a setting: its flag if it has one, and otherwise `key=value`."""
    if value is None or isinstance(value, dict):
        return
    value = short_path(value) if is_path_key(key) and isinstance(value, str) else value
    if key not in _FLAGS:
        yield override(key, value)
    elif isinstance(value, bool):
        yield from [f"--{_FLAGS[key]}"] * value
    else:
        for item in value if isinstance(value, list) else [value]:
            yield from (f"--{_FLAGS[key]}", str(item))
