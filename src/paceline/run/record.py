"""What a run's folder says about the run."""

import contextlib
import json
from dataclasses import dataclass
from typing import Any

from paceline import storage
from paceline.errors import PacelineError

ANALYSIS = "analysis.json"
FORMAT = 1


@dataclass(frozen=True)
class Record:
    location: str
    settings: dict[str, Any]
    contents: dict[str, Any]
    """The hashes of its data."""
    analysis: dict[str, Any]
    """Empty until the run has finished."""

    def config_text(self) -> str:
        return storage.read(storage.join(self.location, "config.yaml")).decode(errors="replace")

    def log(self) -> list[dict[str, Any]]:
        lines, entries = [], []
        with contextlib.suppress(storage.NotFound):
            lines = storage.read(storage.join(self.location, "metrics.jsonl")).splitlines()
        for line in lines:
            with contextlib.suppress(ValueError):  # a run that is going may be in the middle of a line
                entries.append(json.loads(line))
        return [e for e in entries if isinstance(e, dict) and {"step", "split", "metrics"} <= e.keys()]


def is_run(location: str) -> bool:
    return storage.exists(storage.join(location, "run.json"))


def read_record(location: str, analysis: dict[str, Any] | None = None) -> Record:
    """`analysis` is for a run that is finishing now."""
    if not is_run(location):
        cause = (
            "it holds no run.json, so it is not a run"
            if storage.exists(location)
            else "there is no such folder"
        )
        raise PacelineError(f"{storage.redact(location)}: {cause}. Give the folder that `train` wrote to.")
    identity = _read(location, "run.json", "settings", "contents")
    # While a run is being extended it has no result, and its analysis is that of the earlier end.
    if analysis is None and all(storage.exists(storage.join(location, n)) for n in ("result.json", ANALYSIS)):
        analysis = _read(location, ANALYSIS, "run", "seconds", "machine", "versions")
    return Record(location, identity["settings"], identity["contents"], analysis or {})


def _read(location: str, name: str, *keys: str) -> dict[str, Any]:
    place = storage.redact(location)
    with contextlib.suppress(ValueError, KeyError, TypeError):
        content = json.loads(storage.read(storage.join(location, name)))
        if content["format"] > FORMAT:
            raise PacelineError(
                f"{place}: {name} has format {content['format']}, and this Paceline reads up to format "
                f"{FORMAT}. Upgrade Paceline to use it."
            )
        if all(isinstance(content[key], dict) for key in keys):
            return content
    raise PacelineError(f"{place}: {name} is damaged. Restore it from a copy, or train the run again.")
