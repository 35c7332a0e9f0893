"""Requests to train in a folder, and whether they resume the run that is there. This imports no torch."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from paceline import notices
from paceline.config.training import EngineSettings
from paceline.config.user_config import Key, UserConfig
from paceline.config.validation import validate
from paceline.engine.checkpoints import Checkpoint, Checkpoints
from paceline.errors import PacelineError
from paceline.run import identity
from paceline.run.folder import Result, RunFolder
from paceline.run.identity import Identity, user_set_keys
from paceline.run.locking import lock_folder
from paceline.run.saved import Files


@dataclass(frozen=True)
class StoredRun:
    """The existing run that a request resumes or extends."""

    settings: Any
    identity: Identity
    is_extended: bool


@dataclass(frozen=True)
class Request:
    """A request to train in a folder with the user's settings."""

    folder: RunFolder
    user_config: UserConfig
    """The settings that the user gave."""
    schema: type[EngineSettings]
    contents: Callable[[Any], dict[str, str]]
    """Returns the hashes of the data that the given settings train on."""
    extend: bool
    started: float
    encodings: Callable[[], dict[str, str]] = dict

    def stored(self) -> StoredRun | None:
        """Return the run to resume, or None if a new run may start. Raise an error for a different run."""
        user_config, location = self.user_config, self.folder.location
        if (old := self.folder.identity()) is None:
            return None
        has_config = "data" in old.settings
        kinds = ("your own", "built from a config")
        changes: dict[Key, str] = {("model",): f"was {kinds[has_config]}, and is now {kinds[not has_config]}"}
        if has_config == ("data" in self.schema.model_fields):
            old = identity.with_current_defaults(old, self.schema, location)
            values = identity.merge_with_stored(old, user_config.values)
            if (named_inputs := user_config.get("inputs")) and not user_config.get("data", "infer_inputs"):
                values["inputs"] = {
                    name: entry for name, entry in values["inputs"].items() if name in named_inputs
                }
            settings = validate(self.schema, values, user_config)
            new = Identity(settings.plain(), user_set_keys(user_config.values), self.contents(settings))
            if not (changes := identity.differences(old, new)):
                return StoredRun(settings, old, False)
        if not self.folder.holds_work():
            return None  # it never saved a step, so there is nothing to lose
        if self.extend and set(changes) <= set(identity.LENGTH_KEYS):
            return StoredRun(settings, old, True)
        raise identity.mismatch_error(location, changes)


class RunLock(contextlib.ExitStack):
    """The lock on a request's folder, from `take` to the end of the block."""

    def __init__(self, request: Request) -> None:
        super().__init__()
        self.request = request
        self.begun = threading.Event()
        """This is set once the run's identity is written, after which other files may be written too."""
        self._confirm: Callable[[], None] | None = None

    @property
    def is_taken(self) -> bool:
        """Return whether this process holds the lock. Only rank 0 takes it."""
        return self._confirm is not None

    def take(self) -> None:
        self._confirm = self._confirm or self.enter_context(lock_folder(self.request.folder.location))

    def take_unless_finished(self) -> Result | None:
        """Return the result if the run has already finished. Otherwise take the lock and return None."""
        stored = None if self._confirm else self.request.stored()
        if stored and not stored.is_extended and (run := self.request.folder.result()):
            notices.inform("This run has finished. Add --extend with more epochs or steps to train on.")
            return run
        self.take()
        return None

    def confirm(self) -> None:
        """Raise an error if the lock has been lost since it was taken."""
        assert self._confirm
        self._confirm()


ASSET = "model/"
"""A checkpoint carries the model's vocabularies under this prefix."""

T = TypeVar("T")


class ProcessGroup(Protocol):
    """The processes of a run, and the collective operations between them."""

    index: int
    count: int

    @property
    def is_first(self) -> bool: ...

    def from_first(self, work: Callable[[], T]) -> T:
        """Call `work` on rank 0, and return its result on every rank."""

    def gather(self, value: T) -> list[T]: ...


class SingleProcess:
    """The `ProcessGroup` of a run that has a single process."""

    index, count, is_first = 0, 1, True

    def from_first(self, work: Callable[[], T]) -> T:
        return work()

    def gather(self, value: T) -> list[T]:
        return [value]


@dataclass(frozen=True)
class OpenedRun:
    """The settings, identity and latest checkpoint with which a run starts or resumes."""

    settings: Any
    identity: Identity
    is_extended: bool
    checkpoints: Checkpoints
    checkpoint: Checkpoint | None


def checkpoint_assets(checkpoint: Checkpoint | None) -> Files | None:
    """Return the model files, such as vocabularies, that a checkpoint carries, or None if it has none."""
    files = checkpoint.files if checkpoint else {}
    return {n.removeprefix(ASSET): data for n, data in files.items() if n.startswith(ASSET)} or None


def open_run(lock: RunLock, plan: Callable[[], Any], group: ProcessGroup) -> OpenedRun:
    """Resolve a run's settings, identity and latest checkpoint.

    Rank 0 must hold the lock. `plan` returns the settings of a new run.
    """
    request = lock.request
    # This is checked again now that the folder is locked, as another process may have written to it.
    stored = group.from_first(request.stored)
    settings = stored.settings if stored else group.from_first(plan)
    contents = request.contents(settings)
    if "data.train" in contents:
        _require_same_data(group.gather(contents))
    checkpoints = Checkpoints(request.folder.location, settings.checkpoint.keep)
    # What the user first set stays the run's identity, even if it is resumed from its config.yaml.
    user_keys = stored.identity.stated if stored else user_set_keys(request.user_config.values)
    encodings = stored.identity.encodings if stored else request.encodings()
    identity = Identity(settings.plain(), user_keys, contents, encodings)
    is_extended = bool(stored and stored.is_extended)
    return OpenedRun(settings, identity, is_extended, checkpoints, group.from_first(checkpoints.latest))


def _require_same_data(by_rank: list[dict[str, str]]) -> None:
    """Raise an error unless all ranks have the same data hashes, as each may read its own copy."""
    first, *others = by_rank
    for rank, other in enumerate(others, 1):
        if keys := [key for key in first | other if first.get(key) != other.get(key)]:
            raise PacelineError(
                f"{keys[0]}: process {rank} reads other content there than process 0. Give every machine "
                "the same files."
            )
