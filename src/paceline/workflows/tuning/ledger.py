"""The file `tune.json`, which records a search's trials and is all that it needs to resume."""

import dataclasses
from dataclasses import dataclass, field
from typing import Literal

from paceline import storage
from paceline.config.user_config import Values
from paceline.errors import PacelineError, quote_all, require_format
from paceline.run.folder import LEDGER, RunFolder
from paceline.run.locking import LEASE, LOCK
from paceline.storage.checksummed_json import decode_checksummed, encode_checksummed
from paceline.workflows.compare import PairedTest

FORMAT = 1


@dataclass(frozen=True)
class Trial:
    """One trial of a search: the settings that it tried, how it ended and what it scored."""

    number: int
    """Trial 0 uses the default settings."""
    state: Literal["finished", "pruned", "failed"]
    settings: Values
    seconds: float
    curve: list[tuple[int, float]] = field(default_factory=list)
    """This is the network's validation metric after each tenth of its training."""
    value: float | None = None
    """This is the validation metric of the trial's final model."""
    scores: list[Values] = field(default_factory=list)
    """Each head's main validation metric: its `head`, `metric`, `value` and `interval`."""
    against_default: list[PairedTest] = field(default_factory=list)
    error: str | None = None


@dataclass
class SearchHistory:
    """The history of a search, as stored in `tune.json`."""

    folder: str
    search: Values
    """This is the `search` section as the user wrote it."""
    trials: list[Trial] = field(default_factory=list)
    delivered: int | None = None
    """This is the number of the trial that was retrained into the folder `best`."""

    @staticmethod
    def read(folder: str, search: Values) -> "SearchHistory":
        """Read the history of the search in `folder`, or return an empty one if the folder is unused.

        A folder that holds anything else is refused, since a search overwrites runs inside its folder.
        """
        shown = storage.redact(folder)
        if not storage.exists(storage.join(folder, LEDGER)):
            if storage.exists(folder) and not storage.is_folder(folder):
                raise PacelineError(
                    f"{shown}: this is a file, and a search needs a folder. Name another with --out."
                )
            names = storage.list_names(folder)
            found = [name for name in names if name not in (LOCK, LEASE) and not storage.is_partial(name)]
            if found := found or RunFolder(folder).conflicting_names():
                raise PacelineError(
                    f"{shown}: this folder is no search, and holds {quote_all(found)}. Change --out."
                )
            return SearchHistory(folder, search)
        stored, is_intact = decode_checksummed(storage.read(storage.join(folder, LEDGER)))
        require_format(stored.get("format"), FORMAT, shown, "this search")
        if not is_intact:
            raise PacelineError(
                f"{shown}: {LEDGER} is damaged. Restore it, or choose another folder with --out."
            )
        if stored["search"] != search and len(stored["trials"]) > 1:
            raise PacelineError(
                f"{shown} holds a search over other values, and was not touched. Repeat its own command to "
                "go on, or choose another folder with --out."
            )
        trials = [Trial(**trial) for trial in stored["trials"]]
        return SearchHistory(folder, search, trials, stored["delivered"])

    def write(self) -> None:
        content = {name: value for name, value in dataclasses.asdict(self).items() if name != "folder"}
        storage.write(storage.join(self.folder, LEDGER), encode_checksummed({"format": FORMAT, **content}))
