"""A wish to train in a folder, and whether it means the run that is there. No torch."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from paceline import notices
from paceline.config.training import EngineSettings
from paceline.config.user_config import Key, Stated
from paceline.config.validation import validate
from paceline.engine.checkpoints import Checkpoint, Checkpoints
from paceline.errors import PacelineError
from paceline.run import identity
from paceline.run.folder import Result, RunFolder
from paceline.run.identity import Identity, stated_keys
from paceline.run.locking import owning
from paceline.run.saved import Files


@dataclass(frozen=True)
class Stored:
    """The run that a request means."""

    settings: Any
    identity: Identity
    is_extended: bool


@dataclass(frozen=True)
class Request:
    folder: RunFolder
    stated: Stated
    schema: type[EngineSettings]
    contents: Callable[[Any], dict[str, str]]
    """Hashes of what is trained on with some settings."""
    extend: bool
    started: float
    encodings: Callable[[], dict[str, str]] = dict

    def stored(self) -> Stored | None:
        """None if a new run may start here. Another run's folder is refused."""
        stated, location = self.stated, self.folder.location
        if (old := self.folder.identity()) is None:
            return None
        has_config = "data" in old.settings
        kinds = ("your own", "built from a config")
        found: dict[Key, str] = {("model",): f"was {kinds[has_config]}, and is now {kinds[not has_config]}"}
        if has_config == ("data" in self.schema.model_fields):
            old = identity.as_read_now(old, self.schema, location)
            values = identity.continued(old, stated.values)
            if (named := stated.get("inputs")) and not stated.get("data", "infer_inputs"):
                values["inputs"] = {name: entry for name, entry in values["inputs"].items() if name in named}
            settings = validate(self.schema, values, stated)
            new = Identity(settings.plain(), identity.stated_keys(stated.values), self.contents(settings))
            if not (found := identity.differences(old, new)):
                return Stored(settings, old, False)
        if not self.folder.holds_work():
            return None  # it never saved a step, so there is nothing to lose
        if self.extend and set(found) <= set(identity.LENGTH_KEYS):
            return Stored(settings, old, True)
        raise identity.refusal(location, found)


class Claim(contextlib.ExitStack):
    """The lock on a request's folder, from `take` to the end of the block."""

    def __init__(self, request: Request) -> None:
        super().__init__()
        self.request = request
        self.begun = threading.Event()
        """Set once the folder says whose it is, so that other things may be written to it."""
        self._confirm: Callable[[], None] | None = None

    @property
    def is_taken(self) -> bool:
        """Only the first process of a run takes it."""
        return self._confirm is not None

    def take(self) -> None:
        self._confirm = self._confirm or self.enter_context(owning(self.request.folder.location))

    def take_unless_finished(self) -> Result | None:
        stored = None if self._confirm else self.request.stored()
        if stored and not stored.is_extended and (run := self.request.folder.result()):
            notices.inform("This run has finished. Add --extend with more epochs or steps to train on.")
            return run
        self.take()
        return None

    def confirm(self) -> None:
        """Raises an error if the folder has been lost since."""
        assert self._confirm
        self._confirm()


ASSET = "model/"
"""A checkpoint carries the model's vocabularies under this prefix."""

T = TypeVar("T")


class Group(Protocol):
    """The processes of a run."""

    def from_first(self, work: Callable[[], T]) -> T: ...

    def gather(self, value: T) -> list[T]: ...


class Alone:
    def from_first(self, work: Callable[[], T]) -> T:
        return work()

    def gather(self, value: T) -> list[T]:
        return [value]


@dataclass(frozen=True)
class Opening:
    settings: Any
    identity: Identity
    is_extended: bool
    checkpoints: Checkpoints
    checkpoint: Checkpoint | None

    def stored_files(self) -> Files | None:
        return assets_of(self.checkpoint)


def assets_of(checkpoint: Checkpoint | None) -> Files | None:
    files = checkpoint.files if checkpoint else {}
    return {n.removeprefix(ASSET): data for n, data in files.items() if n.startswith(ASSET)} or None


def open_run(claim: Claim, plan: Callable[[], Any], group: Group) -> Opening:
    """The first process must have taken the claim. `plan` gives the settings of a new run."""
    request = claim.request
    # Asked again now that the folder is locked, since another process may have written to it since.
    stored = group.from_first(request.stored)
    settings = stored.settings if stored else group.from_first(plan)
    contents = request.contents(settings)
    if "data.train" in contents:
        _require_same(group.gather(contents))
    checkpoints = Checkpoints(request.folder.location, settings.checkpoint.keep)
    # What the user first stated stays the run's identity, even if it is resumed from its config.yaml.
    stated = stored.identity.stated if stored else stated_keys(request.stated.values)
    encodings = stored.identity.encodings if stored else request.encodings()
    identity = Identity(settings.plain(), stated, contents, encodings)
    is_extended = bool(stored and stored.is_extended)
    return Opening(settings, identity, is_extended, checkpoints, group.from_first(checkpoints.latest))


def _require_same(by_rank: list[dict[str, str]]) -> None:
    """Each machine reads the data for itself, perhaps from a copy of its own."""
    first, *others = by_rank
    for rank, other in enumerate(others, 1):
        if keys := [key for key in first | other if first.get(key) != other.get(key)]:
            raise PacelineError(
                f"{keys[0]}: process {rank} reads other content there than process 0. Give every machine "
                "the same files."
            )
