"""The data that a config names, opened and checked before anything slow is imported."""

import functools
from typing import Any

from paceline import notices, storage
from paceline.config.data import Data
from paceline.config.loading import SPLITS, is_path_key, with_recipe
from paceline.config.stated import Stated, dotted, flattened
from paceline.config.validation import validate
from paceline.data.read import Corpus, Table, find_splits, match_columns, open_corpus, open_table
from paceline.errors import PacelineError, quoted, suggest


class Sources:
    """`tables` for a model of rows, or `corpora` for a language model, by split."""

    def __init__(self, stated: Stated) -> None:
        if stated.get("data", "train") is None:
            raise PacelineError(f'{stated.place(("data",))}: "data.train" is missing. Name the training data.')
        _expand_split_folder(stated)
        self.stated, self.data = stated, validate(Data, stated.get("data"), stated)
        self.is_language = with_recipe(stated).get("language") is not None
        self.tables: dict[str, Table] = {}
        self.corpora: dict[str, Corpus] = {}
        given = {s: stated.frames.get(s, path) for s in SPLITS if isinstance(path := getattr(self.data, s), str)}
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
        return hashes

    def _open_corpora(self, given: dict[str, Any]) -> None:
        for section in ("inputs", "heads"):
            if self.stated.get(section):
                raise PacelineError(
                    f"{self.stated.place((section,))}: a language model has no {section}, since it predicts its "
                    "own text. Leave out one or the other."
                )
        if self.stated.frames:
            raise PacelineError("data: a language model reads text files, not a table. Write the text to one.")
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
                f"{stated.place(('inputs', both[0]))}: column {quoted(both)} is both an input and a target, so "
                "the model would only copy it. Make it one or the other."
            )
        others = {split: open_table(source, data.read, expected=train.columns) for split, source in given.items()}
        self.tables = {"train": train, **others}


def _expand_split_folder(stated: Stated) -> None:
    if "train" not in stated.frames and (splits := find_splits(stated.get("data", "train"))):
        for split, path in splits.items():
            if split == "train" or stated.get("data", split) is None:
                stated.set(("data", split), path, stated.place(("data", "train")))
                notices.inform(f"Using {storage.redact(path)} (data.{split}).")


def _adopt_spellings(stated: Stated, section: str, table: Table) -> None:
    """Name each stated column as the file does."""
    named = stated.get(section) or {}
    found = match_columns(table, list(named))
    for name in named:
        if name not in found:
            raise PacelineError(
                f'{stated.place((section, name))}: {table.name} has no column "{name}". {suggest(name, table.columns)}'
            )
    if named:
        stated.values[section] = {found[name]: settings for name, settings in named.items()}
