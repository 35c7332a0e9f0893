"""The files that say what a run is and how it ended."""

import contextlib
import dataclasses
import os
from dataclasses import dataclass
from typing import Any

from paceline import notices, storage
from paceline.config import yaml_text
from paceline.config.loading import is_path_key
from paceline.config.stated import Key, Values
from paceline.engine.seals import sealed, unsealed
from paceline.errors import PacelineError, quoted, require_format
from paceline.metrics import Evaluation
from paceline.run.identity import Identity
from paceline.run.locking import LEASE, LOCK

FORMAT = 3
IDENTITY = "run.json"
CONFIG = "config.yaml"
RESULT = "result.json"
MODEL = "model"
MEMBERS = "members"
HELD_OUT = "held_out.safetensors"
DOUBTS = "doubts.json"
SEEN_ROWS = "seen_rows.safetensors"
AUDITS = "audits"
LOG = "metrics.jsonl"
ANALYSIS = "analysis.json"
REPORT = "report.html"
TRACKING = ".tracking-id"
_OWN_NAMES = (CONFIG, RESULT, MODEL, LOG, ANALYSIS, "checkpoints", "tensorboard", REPORT)


@dataclass(frozen=True)
class Result:
    """How a run ended. The scores are the delivered model's."""

    steps: int
    resumed_from_step: int
    parameters: int
    final_weights_sha256: str
    seconds: float
    items_per_second: float
    valid: Evaluation | None
    test: Evaluation | None
    members: dict[str, Values] = dataclasses.field(default_factory=dict)
    """Of a blend: each one's `weights` by head, its `valid` scores alone, and its `seconds`."""
    untuned: Evaluation | None = None
    """Of a pretrained language model: its validation scores before it was tuned."""


class RunFolder:
    def __init__(self, location: str) -> None:
        self.location = location
        self._told_of_damage = False

    def path(self, *names: str) -> str:
        return storage.join(self.location, *names)

    def identity(self) -> Identity | None:
        """None if no run has been started here."""
        place = storage.redact(self.location)
        present = storage.exists(self.path(IDENTITY))
        if present and (identity := self._read_identity(self.path(IDENTITY))):
            return identity
        for name in reversed(storage.list_names(self.path("checkpoints"))):
            if identity := self._read_identity(self.path("checkpoints", name, IDENTITY)):
                if not self._told_of_damage:
                    notices.warn(f"{place}: {IDENTITY} is damaged or missing. Using the copy in {name}.")
                self._told_of_damage = True
                return identity
        if present:
            raise PacelineError(
                f"{place}: {IDENTITY} is damaged. Restore it, or choose another folder with --out."
            )
        if taken := [name for name in storage.list_names(self.location) if self._is_in_the_way(name)]:
            raise PacelineError(
                f"{place}: this folder has no {IDENTITY}, so it is not a run, yet it holds {quoted(taken)}, "
                "and a run keeps such names for its own files. Choose another folder with --out."
            )
        return None

    def encodings(self) -> dict[str, str]:
        """Those that the run here, if any, first read its files with."""
        identity = self._read_identity(self.path(IDENTITY)) if storage.exists(self.path(IDENTITY)) else None
        return identity.encodings if identity else {}

    def holds_work(self) -> bool:
        """Whether starting again here would lose anything."""
        names = storage.list_names(self.path("checkpoints"))
        saved = (self.path("checkpoints", name, "manifest.json") for name in reversed(names))
        return any(map(storage.exists, saved)) or storage.exists(self.path(MODEL, "model.json"))

    def begin(self, identity: Identity) -> bytes:
        """Gives the identity's file, of which each checkpoint keeps a copy."""
        identity = dataclasses.replace(identity, settings=_without_credentials(identity.settings))
        content = sealed({"format": FORMAT, **dataclasses.asdict(identity)})
        storage.remove_file(self.path(RESULT))
        storage.write(self.path(IDENTITY), content)
        storage.write(self.path(CONFIG), yaml_text.dump(identity.settings).encode())
        for folder in (
            () if storage.is_remote(self.location) else (self.location, self.path(MODEL), self.path(MEMBERS))
        ):
            for name in storage.list_names(folder):  # what a kill left half written
                if storage.is_partial(name):
                    storage.remove(storage.join(folder, name))
        return content

    def finish(self, run: Result) -> None:
        model_files = [f"{MODEL}/{name}" for name in storage.list_files(self.path(MODEL))]
        names = (IDENTITY, CONFIG, LOG, *model_files)
        hashes = {name: storage.sha256(self.path(name)) for name in names}
        storage.write(self.path(RESULT), sealed(dataclasses.asdict(run) | {"sha256": hashes}))

    def result(self) -> Result | None:
        """The result of a finished run, unless something that it delivered must be rebuilt."""
        with contextlib.suppress(storage.NotFound):
            stored, whole = unsealed(storage.read(self.path(RESULT)))
            if whole and all(storage.sha256(self.path(n)) == h for n, h in stored["sha256"].items()):
                fields = {
                    field.name: stored[field.name]
                    for field in dataclasses.fields(Result)
                    if field.name in stored
                }
                return Result(**fields | {"resumed_from_step": stored["steps"]})
        return None

    def _is_in_the_way(self, name: str) -> bool:
        """Before it has an identity, a run may have left an empty lock, a lease or a half-written file."""
        with contextlib.suppress(storage.NotFound):
            if name == LOCK:
                return storage.size(self.path(name)) > 0
            if name == LEASE:
                return b'"renewed"' not in storage.read(self.path(name))
        if name.startswith(".") and name.endswith(storage.PARTIAL_SUFFIX):
            return not storage.is_partial(name)
        return name in _OWN_NAMES

    def _read_identity(self, location: str) -> Identity | None:
        try:
            stored, whole = unsealed(storage.read(location))
        except storage.NotFound:
            return None
        require_format(stored.get("format"), FORMAT, storage.redact(self.location), "this run")
        if not whole:
            return None
        return Identity(
            stored["settings"],
            [tuple(key) for key in stored["stated"]],
            stored["contents"],
            stored.get("encodings", {}),
        )


def require_outside(output: str | None, model_folder: str, but: str = "") -> None:
    """Refuses an output in a model's folder, or among the files of that model's run, `but` for one."""
    if not output or output == "-":
        return

    def real(location: str) -> str:
        location = storage.resolve(location)
        return storage.redact(location) if storage.is_remote(location) else os.path.realpath(location)

    run = RunFolder(storage.parent(real(model_folder)))
    names = (IDENTITY, LEASE, *_OWN_NAMES) if storage.exists(run.path(IDENTITY)) else ()
    for own in (model_folder, *(run.path(name) for name in names if name != but)):
        if f"{real(output)}/".startswith(f"{real(own)}/"):
            raise PacelineError(
                storage.redact(
                    f"{output}: this lies in {own}, which belongs to the model. Name another place."
                )
            )


def _without_credentials(values: Values, at: Key = ()) -> Values:
    def clean(key: Key, value: Any) -> Any:
        if isinstance(value, dict):
            return _without_credentials(value, key)
        names_place = is_path_key(key) or key == ("log", "mlflow")
        return storage.redact(value) if isinstance(value, str) and names_place else value

    return {name: clean((*at, name), value) for name, value in values.items()}
