"""The tables that a config names, opened and checked before anything slow is imported."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from paceline import notices
from paceline.config.data import Data
from paceline.config.schema import Config
from paceline.config.user_config import Stated
from paceline.data.read import Table, match_columns, open_table
from paceline.errors import PacelineError, quoted, suggest
from paceline.run import sources
from paceline.run.saved import SavedModel

if TYPE_CHECKING:
    from paceline.data.profile.finding import Finding
    from paceline.data.profile.table import TableProfile
    from paceline.rows.columns.roles import Ties
    from paceline.rows.columns.row_chunk import Cells, Piece


@dataclass(frozen=True)
class RowDataset:
    stated: Stated
    """With each column named as the training file names it."""
    data: Data
    tables: dict[str, Table]
    _file_hashes: dict[tuple[str, str], str] = field(default_factory=dict)
    _findings: dict[tuple[str, ...], list["Finding"]] = field(default_factory=dict)

    @property
    def targets(self) -> list[str]:
        return list(self.stated.get("heads") or {})

    @property
    def set_aside(self) -> set[str | None]:
        """The columns that are no inputs unless they are named as such."""
        return {*self.targets, *self.data.exclude, self.data.group, self.data.weight}

    @functools.cached_property
    def start(self) -> SavedModel | None:
        return sources.read_start(self.stated, "rows")

    @functools.cached_property
    def profile(self) -> "TableProfile":
        from paceline.data.profile.table import profile_table

        declared = {
            name: _profiled_as(section, own["type"])
            for section in ("inputs", "heads")
            for name, own in (self.stated.get(section) or {}).items()
            if own and "type" in own
        }
        table, heads = self.tables["train"], self.stated.get("heads") or {}
        return profile_table(table, self.data, targets=self.targets, declared=declared, heads=heads)

    @property
    def ties(self) -> "Ties":
        from paceline.rows.columns.roles import Ties

        return Ties.of(self.data.group, self.profile.columns[self.data.time] if self.data.time else None)

    @functools.cached_property
    def _side_hashes(self) -> dict[str, str]:
        return sources.side_hashes(self.stated, self.start)

    def contents(self, config: Config) -> dict[str, str]:
        named = {
            f"data.{s}.{name}": own for s in self.tables for name, own in self.file_hashes(config, s).items()
        }
        used = [*config.inputs, *config.heads]
        hashes = {f"data.{split}": table.fingerprint(used) for split, table in self.tables.items()}
        return hashes | self._side_hashes | named

    def encodings(self) -> dict[str, str]:
        return {file: own for table in self.tables.values() for file, own in table.encodings().items()}

    def file_hashes(self, config: Config, split: str) -> dict[str, str]:
        """For each column whose cells name files, a hash of those."""
        from paceline.rows.columns.registry import INPUTS

        hashers = {
            name: hasher for name, own in config.inputs.items() if (hasher := INPUTS[own.type].hash_files)
        }
        for name, hasher in hashers.items():
            if (split, name) not in self._file_hashes:
                self._file_hashes[split, name] = hasher(functools.partial(self._cells, split, name))
        return {name: self._file_hashes[split, name] for name in hashers}

    def findings(self, inputs: Sequence[str]) -> list["Finding"]:
        """What is wrong with the data, for a model with these inputs."""
        from paceline.data.profile.dependence import dependence
        from paceline.data.profile.findings import find_problems

        if (key := tuple(inputs)) not in self._findings:
            others = {split: table for split, table in self.tables.items() if split != "train"}
            self._findings[key] = find_problems(
                self.tables["train"],
                self.profile,
                self.data,
                inputs=inputs,
                targets=self.targets,
                others=others,
            )
            self._findings[key] += dependence(self.tables["train"], self.profile, self.data, self.targets)
        return self._findings[key]

    def warnings(self, config: Config) -> list[str]:
        """But for those about columns that are left out."""
        from paceline.data.profile.dependence import CODES

        used = (None, *config.inputs, *config.heads)
        findings = self.findings(list(config.inputs))
        return [own.message for own in findings if own.column in used or own.code in CODES]

    def pieces(self, split: str) -> Iterator["Piece"]:
        """A table's rows, with its columns named as in the training file."""
        from paceline.rows.columns.row_chunk import Reading, pieces

        table = self.tables[split]
        return pieces(table, match_columns(table, self.tables["train"].columns), Reading(self.data, table))

    def fetch(self, split: str, rows: Iterable[int]) -> dict[int, "Piece"]:
        """Some rows by their numbers, each as a piece of its own."""
        wanted, start = sorted(set(rows)), 0
        found: dict[int, Piece] = {}
        for piece in self.pieces(split) if wanted else ():
            stop = start + len(piece.rows)
            found |= {row: piece.only(np.array([row - start])) for row in wanted if start <= row < stop}
            if (start := stop) > wanted[-1]:
                break
        return found

    def _cells(self, split: str, column: str) -> Iterator["Cells"]:
        return (piece.cells(column) for piece in self.pieces(split) if column in piece.names)


def open_dataset(given: Stated, to_train: bool = True) -> RowDataset:
    """Unless `to_train`, the files are only to be looked at, and need no target."""
    stated = sources.with_split_files(given)
    data, locations = sources.data_settings(stated), sources.split_sources(stated)
    wanted = [*(stated.get("inputs") or {}), *(stated.get("heads") or {})]
    opened = functools.partial(open_table, options=data.read, encodings=stated.encodings)
    train = opened(locations.pop("train"), expected=wanted, max_bad_rows=data.max_bad_rows)
    for section in ("heads", "inputs"):
        _adopt_spellings(stated, section, train)
    _adopt_roles(stated, train)
    if to_train:
        _require_targets(stated, train)
    tables = {"train": train.remembering()}
    for split, location in locations.items():
        is_strict = to_train and split == "test" and not stated.get("data", "max_bad_rows")
        allowed = 0.0 if is_strict else data.max_bad_rows
        table = opened(location, expected=train.columns, max_bad_rows=allowed)
        if to_train and given.get("data", split) is None and not _has_labels(table.remembering(), stated):
            notices.inform(f"{table.name} has no labels, so it is not scored.")
            del stated.values["data"][split]
        else:
            tables[split] = table.remembering()
    return RowDataset(stated, sources.data_settings(stated), tables)


def _has_labels(table: Table, stated: Stated) -> bool:
    """A published test file lacks the targets, or has them empty or with one mark such as -1 throughout."""
    from paceline.data.cells.matching import means_no_label
    from paceline.data.cells.text import present_text

    seen: dict[str, set[str]] = {
        name: set() for name in match_columns(table, list(stated.get("heads"))).values()
    }
    for chunk in table.chunks() if seen else ():
        for name, labels in seen.items():
            labels.update(present_text(chunk.column(name)).drop_null().unique().to_pylist())
            if len(labels) > 1 or not all(map(means_no_label, labels)):
                return True
    return False


def _profiled_as(section: str, kind: str) -> str:
    from paceline.rows.columns.registry import HEADS, INPUTS

    return (INPUTS[kind] if section == "inputs" else HEADS[kind]).profiled_as or kind


def _require_targets(stated: Stated, train: Table) -> None:
    if not stated.get("heads"):
        raise PacelineError(
            f"{train.name}: nothing says what to predict. Add --target with one of the columns "
            f"{quoted(train.columns, limit=20)}, or --language for a language model."
        )
    if both := [name for name in stated.get("heads") if name in (stated.get("inputs") or {})]:
        raise PacelineError(
            f"{stated.place(('inputs', both[0]))}: column {quoted(both)} is both an input and a target, "
            "so the model would only copy it. Make it one or the other."
        )


def _adopt_roles(stated: Stated, table: Table) -> None:
    """The same for the columns that `data` names, each of which may have only some other uses."""
    for role in ("time", "group", "weight", "exclude"):
        if not (given := stated.get("data", role)):
            continue
        names, place = given if isinstance(given, list) else [given], stated.place(("data", role))
        found = match_columns(table, names)
        for name in names:
            if name not in found:
                raise PacelineError(
                    f'{place}: {table.name} has no column "{name}". {suggest(name, table.columns)}'
                )
            for section in ("heads", "inputs") if role in ("weight", "exclude") else ("heads",):
                if found[name] in (stated.get(section) or {}):
                    use = "a target" if section == "heads" else "an input"
                    raise PacelineError(
                        f'{place}: column "{name}" is also named as {use}. Give it one of the two roles.'
                    )
        stated.values["data"][role] = [found[name] for name in names] if role == "exclude" else found[given]


def _adopt_spellings(stated: Stated, section: str, table: Table) -> None:
    """Name each stated column as the file does."""
    named = stated.get(section) or {}
    found = match_columns(table, list(named))
    for name in named:
        if name not in found:
            raise PacelineError(
                f'{stated.place((section, name))}: {table.name} has no column "{name}". '
                f"{suggest(name, table.columns)}"
            )
    if named:
        stated.values[section] = {found[name]: settings for name, settings in named.items()}
