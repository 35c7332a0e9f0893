"""`tune.json`: what a search has tried. It is all that a search needs to go on."""

import dataclasses
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from paceline import storage
from paceline.config.user_config import Values
from paceline.errors import PacelineError, quoted, require_format
from paceline.run.folder import LEDGER, RunFolder
from paceline.run.locking import LEASE, LOCK
from paceline.storage.checksummed_json import sealed, unsealed
from paceline.workflows.compare import Test

FORMAT = 1


class Score(TypedDict):
    head: str
    metric: str
    value: float
    interval: list[float] | None


@dataclass(frozen=True)
class Trial:
    number: int
    """The default's is 0."""
    state: Literal["finished", "pruned", "failed"]
    settings: Values
    seconds: float
    curve: list[tuple[int, float]] = field(default_factory=list)
    """The network's validation metric, by tenths of its training."""
    value: float | None = None
    """The delivered model's."""
    scores: list[Score] = field(default_factory=list)
    against_default: list[Test] = field(default_factory=list)
    error: str | None = None


@dataclass
class Ledger:
    folder: str
    search: Values
    """As the user stated it."""
    trials: list[Trial] = field(default_factory=list)
    delivered: int | None = None
    """The trial that `best` is of."""

    @staticmethod
    def read(folder: str, search: Values) -> "Ledger":
        """A folder that holds anything else is refused, since a search replaces runs inside its own."""
        place = storage.redact(folder)
        if not storage.exists(storage.join(folder, LEDGER)):
            if storage.exists(folder) and not storage.is_folder(folder):
                raise PacelineError(
                    f"{place}: this is a file, and a search needs a folder. Name another with --out."
                )
            names = storage.list_names(folder)
            found = [name for name in names if name not in (LOCK, LEASE) and not storage.is_partial(name)]
            if found := found or RunFolder(folder).names_in_the_way():
                raise PacelineError(
                    f"{place}: this folder is no search, and holds {quoted(found)}. Change --out."
                )
            return Ledger(folder, search)
        stored, whole = unsealed(storage.read(storage.join(folder, LEDGER)))
        require_format(stored.get("format"), FORMAT, place, "this search")
        if not whole:
            raise PacelineError(
                f"{place}: {LEDGER} is damaged. Restore it, or choose another folder with --out."
            )
        if stored["search"] != search and len(stored["trials"]) > 1:
            raise PacelineError(
                f"{place} holds a search over other values, and was not touched. Repeat its own command to "
                "go on, or choose another folder with --out."
            )
        return Ledger(folder, search, [Trial(**trial) for trial in stored["trials"]], stored["delivered"])

    def write(self) -> None:
        content = {name: value for name, value in dataclasses.asdict(self).items() if name != "folder"}
        storage.write(storage.join(self.folder, LEDGER), sealed({"format": FORMAT, **content}))
