"""The files that say what a run is and how it ended."""

import contextlib
import dataclasses
import json
import os
import re
from dataclasses import dataclass
from typing import Any

from paceline import notices, storage
from paceline.config import yaml_text
from paceline.config.loading import is_path_key
from paceline.config.user_config import Key, Values
from paceline.engine.checkpoints import MANIFEST
from paceline.errors import PacelineError, quoted, require_format
from paceline.metrics import Evaluation
from paceline.run.identity import Identity
from paceline.run.locking import LEASE, LOCK
from paceline.storage.checksummed_json import sealed, unsealed

FORMAT = 3
RUN_FILES = {LOCK, LEASE}
"""Every name that a run uses in its folder. No user's file may have one, and no output may take one."""


def _run_file(name: str) -> str:
    RUN_FILES.add(name)
    return name


IDENTITY = _run_file("run.json")
CONFIG = _run_file("config.yaml")
RESULT = _run_file("result.json")
MODEL = _run_file("model")
MEMBERS = _run_file("members")
CHECKPOINTS = _run_file("checkpoints")
TENSORBOARD = _run_file("tensorboard")
HELD_OUT = _run_file("held_out.safetensors")
DOUBTS = _run_file("doubts.json")
SEEN_ROWS = _run_file("seen_rows.safetensors")
AUDITS = _run_file("audits")
LOG = _run_file("metrics.jsonl")
ANALYSIS = _run_file("analysis.json")
REPORT = _run_file("report.html")
TRACKING = _run_file(".tracking-id")

LEDGER = "tune.json"
"""A search's record, which lies beside the folders of its runs."""
_DESCRIPTION = "model.json"
_NAMED_BY_PATTERN = {
    MEMBERS: r"\w+-[0-9a-f]{16}\.safetensors",
    TENSORBOARD: r"events\.out\.tfevents\.\d+\.paceline",
    CHECKPOINTS: r"frozen\.safetensors",
}
_CLEARED = b'{"cleared": true}\n'
"""Stands in for the identity of a run that is being removed, or whose subfolders a user's files keep."""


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
        assert names[0].partition("/")[0] in RUN_FILES, f"Declare {names[0]} with `_run_file`."
        return storage.join(self.location, *names)

    def identity(self) -> Identity | None:
        """None if no run has been started here."""
        place = storage.redact(self.location)
        present = storage.exists(self.path(IDENTITY))
        if present and (identity := self._read_identity(self.path(IDENTITY))):
            return identity
        if present and storage.read(self.path(IDENTITY)) == _CLEARED:
            return None
        for name in reversed(storage.list_names(self.path(CHECKPOINTS))):
            if identity := self._read_identity(self.path(CHECKPOINTS, name, IDENTITY)):
                if not self._told_of_damage:
                    notices.warn(f"{place}: {IDENTITY} is damaged or missing. Using the copy in {name}.")
                self._told_of_damage = True
                return identity
        if present:
            raise PacelineError(
                f"{place}: {IDENTITY} is damaged. Restore it, or choose another folder with --out."
            )
        if taken := self.names_in_the_way():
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
        names = storage.list_names(self.path(CHECKPOINTS))
        saved = (self.path(CHECKPOINTS, name, MANIFEST) for name in reversed(names))
        return any(map(storage.exists, saved)) or storage.exists(self.path(MODEL, _DESCRIPTION))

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
                    storage.remove_file(storage.join(folder, name))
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

    def clear(self) -> None:
        """Delete the files that the run here wrote, and leave all others. A new run may then start here."""
        if not storage.exists(self.path(IDENTITY)) and not self.identity():
            return
        storage.write(self.path(IDENTITY), _CLEARED)
        for name in storage.list_names(self.path(AUDITS)):
            if storage.is_folder(audit := self.path(AUDITS, name)) and re.fullmatch("[0-9a-f]{8}", name):
                RunFolder(audit).clear()
        storage.remove_if_empty(self.path(AUDITS))
        steps = [
            name for name in storage.list_names(self.path(CHECKPOINTS)) if re.fullmatch(r"step-\d+", name)
        ]
        # An unfinished checkpoint has no manifest, but its files are named as the others' are.
        saved = {name for step in steps for name in _listed(self.path(CHECKPOINTS, step, MANIFEST), "files")}
        for step in steps:
            storage.remove_files(self.path(CHECKPOINTS, step), [MANIFEST, *saved])
        storage.remove_files(
            self.path(MODEL), [_DESCRIPTION, *_listed(self.path(MODEL, _DESCRIPTION), "sha256")]
        )
        for folder, pattern in _NAMED_BY_PATTERN.items():
            names = storage.list_names(self.path(folder))
            storage.remove_files(self.path(folder), [name for name in names if re.fullmatch(pattern, name)])
        for name in storage.list_names(self.location):
            location = storage.join(self.location, name)
            is_written = name in RUN_FILES - {IDENTITY} or storage.is_partial(name)
            if is_written and not storage.is_folder(location):
                storage.remove_file(location)
        if self.names_in_the_way() == [IDENTITY]:
            storage.remove_file(self.path(IDENTITY))
            storage.remove_if_empty(self.location)

    def names_in_the_way(self) -> list[str]:
        """Return the names here that a new run would write to."""
        return [name for name in storage.list_names(self.location) if self._is_in_the_way(name)]

    def _is_in_the_way(self, name: str) -> bool:
        """Before it has an identity, a run may have left an empty lock, a lease or a half-written file."""
        with contextlib.suppress(storage.NotFound):
            if name == LOCK:
                return storage.size(self.path(name)) > 0
            if name == LEASE:
                return b'"renewed"' not in storage.read(self.path(name))
        if name.startswith(".") and name.endswith(storage.PARTIAL_SUFFIX):
            return not storage.is_partial(name)
        return name in RUN_FILES - {LOCK, LEASE}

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


def require_outside(output: str | None, model_folder: str | None = None, but: str | None = None) -> None:
    """Refuse an output in `model_folder`, or in the place of a file of any run, search or model.

    `but` is the one such file that may be replaced.
    """
    if not output or output == "-" or (but and _real(output) == _real(but)):
        return
    if model_folder and f"{_real(output)}/".startswith(f"{_real(model_folder)}/"):
        owner: str | None = model_folder
    else:
        owner = _reserved_part(storage.resolve(output)) or _reserved_part(_real(output))
    if owner:
        raise PacelineError(
            storage.redact(f"{output}: this lies in {owner}, which belongs to the model. Name another place.")
        )


def _reserved_part(location: str) -> str | None:
    """Return the location or the folder above it that Paceline wrote, if there is one."""
    with contextlib.suppress(PacelineError):  # a place may allow writing and no reading
        part = location
        while name := storage.name_of(part):
            if name in RUN_FILES and storage.exists(storage.join(storage.parent(part), IDENTITY)):
                return part
            part = storage.parent(part) if storage.parent(part) != part else ""
        folder, name = storage.parent(location), storage.name_of(location)
        if name == LEDGER and _listed(location, "trials"):
            return location
        listed = _listed(storage.join(folder, _DESCRIPTION), "sha256")
        if listed and name in (_DESCRIPTION, *listed):
            return folder
    return None


def _real(location: str) -> str:
    location = storage.resolve(location)
    return storage.redact(location) if storage.is_remote(location) else os.path.realpath(location)


def _listed(location: str, key: str) -> list[str]:
    """Return the entries under a key of a JSON file. A missing or damaged file has none."""
    try:
        return list(json.loads(storage.read(location))[key])
    except (storage.NotFound, ValueError, KeyError, TypeError):
        return []


def _without_credentials(values: Values, at: Key = ()) -> Values:
    def clean(key: Key, value: Any) -> Any:
        if isinstance(value, dict):
            return _without_credentials(value, key)
        names_place = is_path_key(key) or key == ("log", "mlflow")
        return storage.redact(value) if isinstance(value, str) and names_place else value

    return {name: clean((*at, name), value) for name, value in values.items()}
