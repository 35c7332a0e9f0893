"""The files in a run folder that record what the run is and how it ended."""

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
from paceline.errors import PacelineError, quote_all, require_format
from paceline.metrics import Evaluation
from paceline.run.identity import Identity
from paceline.run.locking import LEASE, LOCK
from paceline.run.saved import DESCRIPTION
from paceline.storage.checksummed_json import decode_checksummed, encode_checksummed

FORMAT = 3
RUN_FILES = {LOCK, LEASE}
"""Every name that a run uses in its folder. No user's file may have one, and no output may take one."""


def _run_file(name: str) -> str:
    """Register `name` as reserved in run folders, and return it."""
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
OUT_OF_FOLD = _run_file("out_of_fold.safetensors")
LABEL_ISSUES = _run_file("doubts.json")
SEEN_ROWS = _run_file("seen_rows.safetensors")
AUDITS = _run_file("audits")
LOG = _run_file("metrics.jsonl")
ANALYSIS = _run_file("analysis.json")
REPORT = _run_file("report.html")
FORECAST = _run_file("forecast.csv")
TRACKING = _run_file(".tracking-id")

LEDGER = "tune.json"
"""The record of a hyperparameter search, which is stored beside the folders of its runs."""
_FILE_PATTERNS = {
    MEMBERS: r"\w+-[0-9a-f]{16}\.safetensors",
    TENSORBOARD: r"events\.out\.tfevents\.\d+\.paceline",
    CHECKPOINTS: r"frozen\.safetensors",
}
_CLEARED = b'{"cleared": true}\n'
"""Replaces the identity of a run that is being removed, or whose subfolders still hold a user's files."""


@dataclass(frozen=True)
class Result:
    """The summary of a finished run. Its metrics are those of the final model."""

    steps: int
    resumed_from_step: int
    parameters: int
    final_weights_sha256: str
    seconds: float
    items_per_second: float
    valid: Evaluation | None
    test: Evaluation | None
    members: dict[str, Values] = dataclasses.field(default_factory=dict)
    """For each member of an ensemble: its `weights` by head, its own `valid` metrics, and its `seconds`."""
    untuned: Evaluation | None = None
    """The validation metrics of a pretrained language model before fine-tuning."""


class RunFolder:
    """Reads, writes and clears the files that describe the run in one folder."""

    def __init__(self, location: str) -> None:
        self.location = location
        self._warned_of_damage = False

    def path(self, *names: str) -> str:
        assert names[0].partition("/")[0] in RUN_FILES, f"Declare {names[0]} with `_run_file`."
        return storage.join(self.location, *names)

    def identity(self) -> Identity | None:
        """Return the identity of the run in this folder, or None if no run has been started here."""
        place = storage.redact(self.location)
        present = storage.exists(self.path(IDENTITY))
        if present and (identity := self._read_identity(self.path(IDENTITY))):
            return identity
        if present and storage.read(self.path(IDENTITY)) == _CLEARED:
            return None
        for name in reversed(storage.list_names(self.path(CHECKPOINTS))):
            if identity := self._read_identity(self.path(CHECKPOINTS, name, IDENTITY)):
                if not self._warned_of_damage:
                    notices.warn(f"{place}: {IDENTITY} is damaged or missing. Using the copy in {name}.")
                self._warned_of_damage = True
                return identity
        if present:
            raise PacelineError(
                f"{place}: {IDENTITY} is damaged. Restore it, or choose another folder with --out."
            )
        if taken := self.conflicting_names():
            raise PacelineError(
                f"{place}: this folder has no {IDENTITY}, so it is not a run, "
                f"yet it holds {quote_all(taken)}, "
                "and a run keeps such names for its own files. Choose another folder with --out."
            )
        return None

    def encodings(self) -> dict[str, str]:
        """Return the text encodings with which the run here, if any, first read its files."""
        identity = self._read_identity(self.path(IDENTITY)) if storage.exists(self.path(IDENTITY)) else None
        return identity.encodings if identity else {}

    def holds_work(self) -> bool:
        """Return whether the folder holds a checkpoint or a model, which starting again would lose."""
        names = storage.list_names(self.path(CHECKPOINTS))
        saved = (self.path(CHECKPOINTS, name, MANIFEST) for name in reversed(names))
        return any(map(storage.exists, saved)) or storage.exists(self.path(MODEL, DESCRIPTION))

    def begin(self, identity: Identity) -> bytes:
        """Write the run's identity and config. Return the identity file's bytes, which checkpoints copy."""
        identity = dataclasses.replace(identity, settings=_without_credentials(identity.settings))
        content = encode_checksummed({"format": FORMAT, **dataclasses.asdict(identity)})
        storage.remove_file(self.path(RESULT))
        storage.write(self.path(IDENTITY), content)
        storage.write(self.path(CONFIG), yaml_text.dump(identity.settings).encode())
        folders = (self.location, self.path(MODEL), self.path(MEMBERS))
        for folder in () if storage.is_remote(self.location) else folders:
            for name in storage.list_names(folder):  # A killed process may leave half-written files.
                if storage.is_partial(name):
                    storage.remove_file(storage.join(folder, name))
        return content

    def finish(self, run: Result) -> None:
        """Write the result, with hashes of the files that the finished run must keep intact."""
        model_files = [f"{MODEL}/{name}" for name in storage.list_files(self.path(MODEL))]
        names = (IDENTITY, CONFIG, LOG, *model_files)
        hashes = {name: storage.sha256(self.path(name)) for name in names}
        storage.write(self.path(RESULT), encode_checksummed(dataclasses.asdict(run) | {"sha256": hashes}))

    def result(self) -> Result | None:
        """Return the run's result, or None if it is unfinished or an output must be rebuilt."""
        with contextlib.suppress(storage.NotFound):
            stored, is_intact = decode_checksummed(storage.read(self.path(RESULT)))
            if is_intact and all(storage.sha256(self.path(n)) == h for n, h in stored["sha256"].items()):
                names = stored.keys() & {field.name for field in dataclasses.fields(Result)}
                fields = {name: stored[name] for name in names}
                return Result(**fields | {"resumed_from_step": stored["steps"]})
        return None

    def clear(self) -> None:
        """Delete the files that the run here wrote, and leave all others. A new run may then start here."""
        if not storage.exists(self.path(IDENTITY)) and not self.identity():
            return
        storage.write(self.path(IDENTITY), _CLEARED)
        for name in self._list_matching(AUDITS, "[0-9a-f]{8}"):
            if storage.is_folder(audit := self.path(AUDITS, name)):
                RunFolder(audit).clear()
        storage.remove_if_empty(self.path(AUDITS))
        steps = [self.path(CHECKPOINTS, name) for name in self._list_matching(CHECKPOINTS, r"step-\d+")]
        # An unfinished checkpoint has no manifest, but its files are named as the others' are.
        saved = {name for step in steps for name in _read_entries(storage.join(step, MANIFEST), "files")}
        for step in steps:
            storage.remove_files(step, [MANIFEST, *saved])
        storage.remove_files(self.path(MODEL), [DESCRIPTION, *list_model_files(self.path(MODEL))])
        for folder, pattern in _FILE_PATTERNS.items():
            storage.remove_files(self.path(folder), self._list_matching(folder, pattern))
        for name in storage.list_names(self.location):
            location = storage.join(self.location, name)
            is_written = name in RUN_FILES - {IDENTITY} or storage.is_partial(name)
            if is_written and not storage.is_folder(location):
                storage.remove_file(location)
        if self.conflicting_names() == [IDENTITY]:
            storage.remove_file(self.path(IDENTITY))
            storage.remove_if_empty(self.location)

    def _list_matching(self, folder: str, pattern: str) -> list[str]:
        return [name for name in storage.list_names(self.path(folder)) if re.fullmatch(pattern, name)]

    def conflicting_names(self) -> list[str]:
        """Return the names here that a new run would write to."""
        return [name for name in storage.list_names(self.location) if self._is_conflicting(name)]

    def _is_conflicting(self, name: str) -> bool:
        """Return whether an existing file has a name that a new run needs.

        An empty lock, a lease or a half-written file does not count: a run may leave those before it has
        an identity.
        """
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
            stored, is_intact = decode_checksummed(storage.read(location))
        except storage.NotFound:
            return None
        require_format(stored.get("format"), FORMAT, storage.redact(self.location), "this run")
        if not is_intact:
            return None
        user_keys = [tuple(key) for key in stored["stated"]]
        return Identity(stored["settings"], user_keys, stored["contents"], stored.get("encodings", {}))


def require_outside(output: str | None, model_folder: str | None = None, but: str | None = None) -> None:
    """Refuse an output in `model_folder`, or in the place of a file of any run, search or model.

    `but` is the one such file that may be replaced.
    """
    if not output or output == "-" or (but and _real_path(output) == _real_path(but)):
        return
    if model_folder and f"{_real_path(output)}/".startswith(f"{_real_path(model_folder)}/"):
        owner: str | None = model_folder
    else:
        owner = _find_reserved_path(storage.resolve(output)) or _find_reserved_path(_real_path(output))
    if owner:
        raise PacelineError(
            storage.redact(f"{output}: this lies in {owner}, which belongs to the model. Name another place.")
        )


def _find_reserved_path(location: str) -> str | None:
    """Return the location or the folder above it that Paceline wrote, if there is one."""
    with contextlib.suppress(PacelineError):  # a place may allow writing and no reading
        part = location
        while name := storage.name_of(part):
            if name in RUN_FILES and storage.exists(storage.join(storage.parent(part), IDENTITY)):
                return part
            part = storage.parent(part) if storage.parent(part) != part else ""
        folder, name = storage.parent(location), storage.name_of(location)
        if name == LEDGER and _read_entries(location, "trials"):
            return location
        listed = list_model_files(folder)
        if listed and name in (DESCRIPTION, *listed):
            return folder
    return None


def _real_path(location: str) -> str:
    location = storage.resolve(location)
    return storage.redact(location) if storage.is_remote(location) else os.path.realpath(location)


def list_model_files(folder: str) -> list[str]:
    """Return the file names that a folder's model description lists, or none if it is unreadable."""
    return _read_entries(storage.join(folder, DESCRIPTION), "sha256")


def _read_entries(location: str, key: str) -> list[str]:
    """Return the entries under a key of a JSON file. A missing or damaged file has none."""
    try:
        return list(json.loads(storage.read(location))[key])
    except (storage.NotFound, ValueError, KeyError, TypeError):
        return []


def _without_credentials(value: Any, key: Key = ()) -> Any:
    """Return a copy of the settings at `key`, with credentials removed from paths and URLs."""
    if isinstance(value, dict):
        return {name: _without_credentials(item, (*key, name)) for name, item in value.items()}
    is_location = is_path_key(key) or key == ("log", "mlflow")
    return storage.redact(value) if isinstance(value, str) and is_location else value
