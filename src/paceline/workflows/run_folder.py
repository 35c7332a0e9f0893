"""The files that say what a run is and how it ended."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

from paceline import storage
from paceline.config import yaml_text
from paceline.config.loading import is_path_key
from paceline.config.stated import Key, Values
from paceline.errors import PacelineError, quoted
from paceline.workflows.identity import Identity

FORMAT = 1
IDENTITY = "run.json"
CONFIG = "config.yaml"
RESULT = "result.json"
MODEL = "model"
_OWN_NAMES = (CONFIG, RESULT, MODEL, "metrics.jsonl", "checkpoints", "tensorboard", "report.html")


@dataclass(frozen=True)
class Run:
    """How a run ended. The scores are the delivered model's."""

    steps: int
    resumed_from_step: int
    parameters: int
    final_weights_sha256: str
    seconds: float
    items_per_second: float
    valid: dict[str, Any] | None
    test: dict[str, Any] | None


class RunFolder:
    def __init__(self, location: str) -> None:
        self.location = location

    def path(self, *names: str) -> str:
        return storage.join(self.location, *names)

    def identity(self) -> Identity | None:
        """None if no run has been started here."""
        place = storage.redact(self.location)
        if not storage.exists(self.path(IDENTITY)):
            if taken := [name for name in storage.list_names(self.location) if name in _OWN_NAMES]:
                raise PacelineError(
                    f"{place}: this folder has no {IDENTITY}, so it is not a run, yet it holds {quoted(taken)}, "
                    "which a run would overwrite. Choose another folder with --out."
                )
            return None
        try:
            stored = json.loads(storage.read(self.path(IDENTITY)))
            if stored["format"] > FORMAT:
                raise PacelineError(
                    f"{place}: this run has format {stored['format']}, and this Paceline reads up to format "
                    f"{FORMAT}. Upgrade Paceline to use it."
                )
            return Identity(stored["settings"], [tuple(key) for key in stored["stated"]], stored["contents"])
        except (ValueError, KeyError, TypeError):
            raise PacelineError(
                f"{place}: {IDENTITY} is damaged. Restore it from a copy, or choose another folder with --out."
            ) from None

    def has_checkpoints(self) -> bool:
        names = storage.list_names(self.path("checkpoints"))
        return any(storage.exists(self.path("checkpoints", name, "manifest.json")) for name in names)

    def begin(self, identity: Identity) -> None:
        identity = dataclasses.replace(identity, settings=_without_credentials(identity.settings))
        storage.remove(self.path(RESULT))
        content = {"format": FORMAT, **dataclasses.asdict(identity)}
        storage.write(self.path(IDENTITY), json.dumps(content, indent=1).encode())
        storage.write(self.path(CONFIG), yaml_text.dump(identity.settings).encode())

    def finish(self, run: Run) -> None:
        names = [CONFIG, "metrics.jsonl", *(f"{MODEL}/{name}" for name in storage.list_files(self.path(MODEL)))]
        hashes = {name: storage.sha256(self.path(name)) for name in names if not name.endswith(".partial")}
        storage.write(self.path(RESULT), json.dumps(dataclasses.asdict(run) | {"sha256": hashes}, indent=1).encode())

    def result(self) -> Run | None:
        """The result of a finished run, unless something that it delivered must be rebuilt."""
        try:
            stored = json.loads(storage.read(self.path(RESULT)))
            whole = all(storage.sha256(self.path(name)) == digest for name, digest in stored.pop("sha256").items())
            return Run(**stored | {"resumed_from_step": stored["steps"]}) if whole else None
        except (storage.NotFound, ValueError, KeyError, TypeError, AttributeError):
            return None


def _without_credentials(values: Values, at: Key = ()) -> Values:
    def clean(key: Key, value: Any) -> Any:
        if isinstance(value, dict):
            return _without_credentials(value, key)
        return storage.redact(value) if isinstance(value, str) and is_path_key(key) else value

    return {name: clean((*at, name), value) for name, value in values.items()}
