"""The tables that a config names, opened and checked before anything slow is imported."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from paceline import notices
from paceline.config.data import Data
from paceline.config.schema import Config
from paceline.config.user_config import UserConfig
from paceline.data.read import Table, match_columns, open_table
from paceline.data.read.tagged import TEXT, TOKENS
from paceline.errors import PacelineError, quote_all, suggest
from paceline.run import sources
from paceline.run.saved import SavedModel

if TYPE_CHECKING:
    from paceline.data.profile.finding import Finding
    from paceline.data.profile.table import TableProfile
    from paceline.rows.columns.roles import GroupAndTime
    from paceline.rows.columns.row_chunk import Cells, RowChunk


@dataclass(frozen=True)
class RowDataset:
    """A run's open tables, by split, with the user's config and a lazily computed profile."""

    user_config: UserConfig
    """The user's config, with each column named as the training file names it."""
    data: Data
    tables: dict[str, Table]
    _file_hashes: dict[tuple[str, str], str] = field(default_factory=dict)
    _findings: dict[tuple[str, ...], list["Finding"]] = field(default_factory=dict)

    @property
    def targets(self) -> list[str]:
        return list(self.user_config.get("heads") or {})

    @property
    def non_input_columns(self) -> set[str | None]:
        """The columns that are not inputs unless the user names them as such."""
        columns = self.profile.columns
        roles = {*self.targets, *self.data.exclude, self.data.group, self.data.weight}
        # Spans depend on nothing but the texts that they mark.
        if self.targets and all(columns[name].source for name in self.targets):
            return roles | columns.keys() - self.profile.span_sources
        return roles

    @functools.cached_property
    def start(self) -> SavedModel | None:
        """The saved model that a warm start begins from, if there is one."""
        return sources.read_warm_start(self.user_config, "rows")

    @functools.cached_property
    def profile(self) -> "TableProfile":
        from paceline.data.profile.table import profile_table
        from paceline.rows.data.span_sources import with_span_sources

        declared = {
            name: _profile_type(section, settings["type"])
            for section in ("inputs", "heads")
            for name, settings in (self.user_config.get(section) or {}).items()
            if settings and "type" in settings
        }
        table, heads = self.tables["train"], self.user_config.get("heads") or {}
        profile = profile_table(table, self.data, targets=self.targets, declared=declared, heads=heads)
        before = self.start.settings["heads"] if self.start else {}
        return with_span_sources(profile, lambda: next(self.chunks("train")), self.user_config, before)

    @property
    def group_and_time(self) -> "GroupAndTime":
        """The group and time columns, which make rows depend on each other."""
        from paceline.rows.columns.roles import GroupAndTime

        return GroupAndTime.of(self.data.group, self.profile.columns.get(self.data.time or ""))

    @functools.cached_property
    def _side_hashes(self) -> dict[str, str]:
        """The hashes of the word vectors and the warm-start weights, keyed by the setting that names each."""
        return sources.weight_source_hashes(self.user_config, self.start)

    def contents(self, config: Config) -> dict[str, str]:
        """Return a content hash of each data file that the run depends on, by config key."""
        file_hashes = {
            f"data.{split}.{name}": digest
            for split in self.tables
            for name, digest in self.file_hashes(config, split).items()
        }
        used = [*config.inputs, *config.heads]
        hashes = {f"data.{split}": table.fingerprint(used) for split, table in self.tables.items()}
        return hashes | self._side_hashes | file_hashes

    def max_bad_rows(self, split: str) -> float:
        """Return the share of a split's rows that may be skipped. By default no test row may be."""
        is_strict = split == "test" and not self.user_config.get("data", "max_bad_rows")
        return 0.0 if is_strict else self.data.max_bad_rows

    def encodings(self) -> dict[str, str]:
        """Return the text encoding of each file."""
        return dict(pair for table in self.tables.values() for pair in table.encodings().items())

    def file_hashes(self, config: Config, split: str) -> dict[str, str]:
        """Return a hash of the files' content for each column whose cells name files."""
        from paceline.rows.columns.registry import INPUTS

        hashes = {}
        for name, settings in config.inputs.items():
            if hasher := INPUTS[settings.type].hash_files:
                if (split, name) not in self._file_hashes:
                    self._file_hashes[split, name] = hasher(functools.partial(self._cells, split, name))
                hashes[name] = self._file_hashes[split, name]
        return hashes

    def findings(self, inputs: Sequence[str]) -> list["Finding"]:
        """Return the data's problems, for a model with these inputs."""
        from paceline.data.profile.dependence import find_dependent_rows
        from paceline.data.profile.findings import find_problems

        if (key := tuple(inputs)) not in self._findings:
            others = {split: table for split, table in self.tables.items() if split != "train"}
            table, profile, data = self.tables["train"], self.profile, self.data
            problems = find_problems(table, profile, data, inputs=inputs, targets=self.targets, others=others)
            self._findings[key] = [*problems, *find_dependent_rows(table, profile, data, self.targets)]
        return self._findings[key]

    def warnings(self, config: Config) -> list[str]:
        """Return the findings' messages, except those about columns that the model does not use."""
        from paceline.data.profile.dependence import CODES

        used = (None, *config.inputs, *config.heads)
        findings = self.findings(list(config.inputs))
        return [finding.message for finding in findings if finding.column in used or finding.code in CODES]

    def chunks(self, split: str) -> Iterator["RowChunk"]:
        """Yield a table's rows in chunks, with its columns named as in the training file."""
        from paceline.rows.columns.row_chunk import ReadContext, iter_chunks

        table = self.tables[split]
        names = match_columns(table, self.tables["train"].columns)
        return iter_chunks(table, names, ReadContext(self.data, table))

    def fetch(self, split: str, rows: Iterable[int]) -> dict[int, "RowChunk"]:
        """Return some rows by their indices, each as a chunk of one row."""
        wanted = sorted(set(rows))
        found: dict[int, RowChunk] = {}
        for chunk in self.chunks(split) if wanted else ():
            start, stop = chunk.start, chunk.start + len(chunk.rows)
            found |= {row: chunk.only(np.array([row - start])) for row in wanted if start <= row < stop}
            if stop > wanted[-1]:
                break
        return found

    def _cells(self, split: str, column: str) -> Iterator["Cells"]:
        return (chunk.cells(column) for chunk in self.chunks(split) if column in chunk.names)


def open_dataset(original_config: UserConfig, to_train: bool = True) -> RowDataset:
    """Open the tables that a config names, and check its column names against them.

    If `to_train` is false, the files are only inspected, and need no target.
    """
    user_config = sources.with_split_files(original_config)
    data, locations = sources.data_settings(user_config), sources.split_sources(user_config)
    inputs, heads = user_config.get("inputs") or {}, user_config.get("heads") or {}
    types = {name: (head or {}).get("type") for name, head in heads.items()}
    open_split = functools.partial(
        open_table, options=data.read, encodings=user_config.encodings, head_types=types
    )
    train = open_split(locations.pop("train"), expected=[*inputs, *heads], max_bad_rows=data.max_bad_rows)
    for name in {*TOKENS} & {*inputs} - {*train.columns}:
        if TEXT in train.columns:  # the reader has joined tagged tokens
            user_config.values["inputs"][TEXT] = user_config.values["inputs"].pop(name)
    for section in ("heads", "inputs"):
        if named := user_config.get(section):  # respell its columns as the file does
            found = require_columns(train, {name: user_config.place((section, name)) for name in named})
            user_config.values[section] = {found[name]: settings for name, settings in named.items()}
    _resolve_role_columns(user_config, train)
    if to_train:
        _require_targets(user_config, train)
    tables = {"train": train.enable_cache()}
    for split, location in locations.items():
        is_strict = to_train and split == "test" and not user_config.get("data", "max_bad_rows")
        max_bad_rows = 0.0 if is_strict else data.max_bad_rows
        table = open_split(location, expected=train.columns, max_bad_rows=max_bad_rows).enable_cache()
        if to_train and original_config.get("data", split) is None and not _has_labels(table, user_config):
            notices.inform(f"{table.name} has no labels, so it is not scored.")
            del user_config.values["data"][split]
        else:
            tables[split] = table
    return RowDataset(user_config, sources.data_settings(user_config), tables)


def _has_labels(table: Table, user_config: UserConfig) -> bool:
    """Return whether a table has real labels.

    A published test file lacks the targets, or has them empty or with one mark such as -1 throughout.
    """
    from paceline.data.cells.matching import means_no_label
    from paceline.data.cells.text import clean_cells

    names = match_columns(table, list(user_config.get("heads")))
    seen = {name: set[str]() for name in names.values()}
    for chunk in table.chunks() if seen else ():
        for name, labels in seen.items():
            labels.update(clean_cells(chunk.column(name)).drop_null().unique().to_pylist())
            if len(labels) > 1 or not all(map(means_no_label, labels)):
                return True
    return False


def _profile_type(section: str, kind: str) -> str:
    """Return the type that the profiler should use for an input or head type."""
    from paceline.rows.columns.registry import HEADS, INPUTS

    return (INPUTS[kind] if section == "inputs" else HEADS[kind]).profiled_as or kind


def _require_targets(user_config: UserConfig, train: Table) -> None:
    if not user_config.get("heads"):
        raise PacelineError(
            f"{train.name}: nothing says what to predict. Add --target with one of the columns "
            f"{quote_all(train.columns, limit=20)}, or --language for a language model."
        )
    if both := [name for name in user_config.get("heads") if name in (user_config.get("inputs") or {})]:
        raise PacelineError(
            f"{user_config.place(('inputs', both[0]))}: column {quote_all(both)} is both an input "
            "and a target, so the model would only copy it. Make it one or the other."
        )


def _resolve_role_columns(user_config: UserConfig, table: Table) -> None:
    """Respell the time, group, weight and excluded columns as the file does, and reject conflicting roles."""
    for role in ("time", "group", "weight", "exclude"):
        if not (given := user_config.get("data", role)):
            continue
        names, place = given if isinstance(given, list) else [given], user_config.place(("data", role))
        found = require_columns(table, dict.fromkeys(names, place))
        for name in names:
            for section in ("heads", "inputs") if role in ("weight", "exclude") else ("heads",):
                if found[name] in (user_config.get(section) or {}):
                    use = "a target" if section == "heads" else "an input"
                    raise PacelineError(
                        f'{place}: column "{name}" is also named as {use}. Give it one of the two roles.'
                    )
        respelt = [found[name] for name in names]
        user_config.values["data"][role] = respelt if role == "exclude" else respelt[0]


def require_columns(table: Table, places: dict[str, str]) -> dict[str, str]:
    """Return the table's spelling of each name. `places` says where the user wrote each, for the error."""
    found = match_columns(table, list(places))
    for name, place in places.items():
        if name not in found:
            hint = suggest(name, table.columns)
            raise PacelineError(f'{place}: {table.name} has no column "{name}". {hint}')
    return found
