"""The data that a config names, opened and checked before anything slow is imported."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from paceline import notices, storage
from paceline.config.data import Data
from paceline.config.loading import SPLITS, is_path_key, named_code, with_recipe
from paceline.config.schema import Config
from paceline.config.stated import Stated, dotted, flattened
from paceline.config.validation import validate
from paceline.data.read import Corpus, Table, find_splits, match_columns, open_corpus, open_table
from paceline.data.remembered import remember
from paceline.errors import PacelineError, quoted, suggest
from paceline.run.saved import WEIGHTS, SavedModel, read_model

if TYPE_CHECKING:
    from paceline.data.profile.table import TableProfile
    from paceline.rows.layout import Piece


class Sources:
    """`tables` for a model of rows, or `corpora` for a language model, by split."""

    def __init__(self, stated: Stated) -> None:
        if stated.get("data", "train") is None:
            raise PacelineError(
                f'{stated.place(("data",))}: "data.train" is missing. Name the training data.'
            )
        self._found_splits = _expand_split_folder(stated)
        self.stated, self.data = stated, validate(Data, stated.get("data"), stated)
        self.is_language = with_recipe(stated).get("language") is not None
        self.tables: dict[str, Table] = {}
        self.corpora: dict[str, Corpus] = {}
        self._picture_hashes: dict[tuple[str, str], str] = {}
        self._findings: list[dict[str, Any]] | None = None
        given = {
            s: stated.frames.get(s, path) for s in SPLITS if isinstance(path := getattr(self.data, s), str)
        }
        if self.is_language:
            self._open_corpora(given)
        else:
            self._open_tables(given)

    @functools.cached_property
    def fingerprints(self) -> dict[str, str]:
        """By the key of the setting that names each file."""
        hashes = {f"data.{s}": source.fingerprint() for s, source in (self.tables or self.corpora).items()}
        for key, value in flattened(self.stated.values).items():
            if is_path_key(key) and key[-1] == "vectors" and value:
                hashes[dotted(key)] = storage.sha256(value)
        if self.start:
            hashes["start_from.run"] = hashlib.sha256(self.start.files[WEIGHTS]).hexdigest()
        return hashes

    def contents(self, config: Config) -> dict[str, str]:
        """The fingerprints, with those of the picture files that the tables name."""
        pictures = [name for name, settings in config.inputs.items() if settings.type == "image"]
        named = {f"data.{s}.{name}": self.picture_hash(s, name) for s in self.tables for name in pictures}
        return self.fingerprints | named

    @functools.cached_property
    def start(self) -> SavedModel | None:
        """The model that a warm start begins with."""
        if (location := self.stated.get("start_from", "run")) is None:
            return None
        saved = read_model(location)
        if WEIGHTS not in saved.files or saved.kind != ("language" if self.is_language else "rows"):
            raise PacelineError(
                f"{saved.location}: this is not a trained run of the same kind. Start from one that is."
            )
        if unstated := set(named_code(saved.settings).values()) - set(
            named_code(self.stated.values).values()
        ):
            raise PacelineError(
                f"{saved.location}: this model runs {quoted(unstated)}. If you trust it, "
                "name it in your config."
            )
        return saved

    @functools.cached_property
    def profile(self) -> "TableProfile":
        from paceline.data.profile.table import profile_table

        named = (self.stated.get("inputs") or {}) | self.stated.get("heads")
        declared = {
            name: settings["type"] for name, settings in named.items() if settings and "type" in settings
        }
        return profile_table(
            self.tables["train"], self.data, targets=list(self.stated.get("heads")), declared=declared
        )

    def findings(self, config: Config) -> list[dict[str, Any]]:
        """What is wrong with the data."""
        from paceline.data.profile.findings import find_problems

        if self._findings is None:
            others = {split: table for split, table in self.tables.items() if split != "train"}
            columns = {"inputs": list(config.inputs), "targets": list(config.heads)}
            found = find_problems(self.tables["train"], self.profile, self.data, **columns, others=others)
            self._findings = [dataclasses.asdict(finding) for finding in found]
        return self._findings

    def pieces(self, split: str) -> Iterator["Piece"]:
        """A table's rows, with its columns named as in the training file."""
        from paceline.rows.column import Reading
        from paceline.rows.layout import pieces

        table = self.tables[split]
        return pieces(
            table, match_columns(table, self.tables["train"].columns), Reading(self.data, table.folder)
        )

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

    def picture_hash(self, split: str, column: str) -> str:
        from paceline.rows.inputs.image import fingerprint_files

        def cells() -> Iterator[Any]:
            return (piece.cells(column) for piece in self.pieces(split) if column in piece.names)

        if (split, column) not in self._picture_hashes:
            self._picture_hashes[split, column] = fingerprint_files(cells)
        return self._picture_hashes[split, column]

    def _open_corpora(self, given: dict[str, Any]) -> None:
        for section in ("inputs", "heads"):
            if self.stated.get(section):
                raise PacelineError(
                    f"{self.stated.place((section,))}: a language model has no {section}, "
                    "since it predicts its own text. Leave out one or the other."
                )
        if self.stated.frames:
            raise PacelineError(
                "data: a language model reads text files, not a table. Write the text to one."
            )
        self.corpora = {split: open_corpus(source, self.data.read) for split, source in given.items()}

    def _open_tables(self, given: dict[str, Any]) -> None:
        stated, data = self.stated, self.data
        wanted = [*(stated.get("inputs") or {}), *(stated.get("heads") or {})]
        train = open_table(given.pop("train"), data.read, expected=wanted, max_bad_rows=data.max_bad_rows)
        if not stated.get("heads"):
            raise PacelineError(
                f"{train.name}: nothing says what to predict. Add --target with one of the columns "
                f"{quoted(train.columns, limit=20)}, or --language for a language model."
            )
        for section in ("heads", "inputs"):
            _adopt_spellings(stated, section, train)
        if both := [name for name in stated.get("heads") if name in (stated.get("inputs") or {})]:
            raise PacelineError(
                f"{stated.place(('inputs', both[0]))}: column {quoted(both)} is both an input and a target, "
                "so the model would only copy it. Make it one or the other."
            )
        self.tables = {"train": remember(train)}
        for split, source in given.items():
            allowed = data.max_bad_rows if split == "valid" or stated.get("data", "max_bad_rows") else 0.0
            self.tables[split] = remember(
                open_table(source, data.read, expected=train.columns, max_bad_rows=allowed)
            )
            unlabelled = not match_columns(self.tables[split], list(stated.get("heads")))
            if unlabelled and split in self._found_splits:
                notices.inform(f"{self.tables.pop(split).name} has no labels, so it is not scored.")
                del stated.values["data"][split]
                self.data = validate(Data, stated.get("data"), stated)


def _expand_split_folder(stated: Stated) -> list[str]:
    found = []
    if "train" not in stated.frames and (splits := find_splits(stated.get("data", "train"))):
        for split, path in splits.items():
            if split == "train" or stated.get("data", split) is None:
                stated.set(("data", split), path, stated.place(("data", "train")))
                notices.inform(f"Using {storage.redact(path)} (data.{split}).")
                found.append(split)
    return found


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
