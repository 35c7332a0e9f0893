"""The columns that category, multilabel and number heads predict."""

import dataclasses
import functools
import re
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from paceline.config.heads import CategoryHead
from paceline.data.cache import Arrays
from paceline.data.cells.labels import detect_separator, label_key, split_labels
from paceline.data.profile.table import ColumnProfile
from paceline.data.ragged import Ragged
from paceline.errors import PacelineError, shorten
from paceline.rows.column import Cells, Codec
from paceline.rows.inputs.number import read_numbers

NO_LABEL = -1
"""Ids below this stand for labels that were not in training, one id for each."""
MAX_CLASSES = 200_000
_WHOLE = re.compile(r"[+-]?\d{1,15}(\.0*)?")


@dataclass
class Classes(Codec):
    classes: list[str]
    counts: list[int]
    merge: bool

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {label_key(label, self.merge): i for i, label in enumerate(self.classes)}

    def id_of(self, label: str) -> int:
        key = label_key(label, self.merge)
        return self._ids.get(key, NO_LABEL - 1 - (zlib.crc32(key.encode()) >> 2))


@dataclass
class CategoryLabels(Classes):
    kind = "category_labels"
    is_integer: bool
    """Whether the training file typed its labels as whole numbers, so that predictions are such too."""
    is_range: bool

    @staticmethod
    def fit(cells: Cells, profile: ColumnProfile, head: CategoryHead) -> "CategoryLabels":
        merge, is_integer = cells.reading.data.merge_labels, pa.types.is_integer(cells.array.type)
        if head.first_label is None and head.classes is None:
            classes = sorted(profile.values, key=_natural)
            return CategoryLabels(classes, [profile.values[c] for c in classes], merge, is_integer, False)
        first = head.first_label or 0
        counts = {
            int(float(label)): n for label, n in profile.values.items() if _WHOLE.fullmatch(label.strip())
        }
        stop = first + (head.classes or max(2, max(counts, default=first) + 1 - first))
        if stop - first > MAX_CLASSES:
            raise PacelineError(
                f'Column "{cells.name}": the labels from {first} to {stop - 1} are more than {MAX_CLASSES:,} '
                "classes. "
                f"Leave out heads.{cells.name}.first_label, so that only the labels in use are classes."
            )
        labels = range(first, stop)
        return CategoryLabels(
            [str(n) for n in labels], [counts.get(n, 0) for n in labels], merge, is_integer, True
        )

    def encode(self, cells: Cells) -> Arrays:
        texts, which = cells.distinct()
        if self.is_range:
            texts = [str(int(float(t))) if t and _WHOLE.fullmatch(t.strip()) else t for t in texts]
        ids = np.array([NO_LABEL if text is None else self.id_of(text) for text in texts], np.int32)[which]
        if self.is_range and (outside := np.flatnonzero(ids < NO_LABEL)).size:
            raise PacelineError(
                f'{cells.place(int(outside[0]))}: column "{cells.name}" holds the label '
                f'"{shorten(str(texts[which[outside[0]]]))}", '
                f"outside its declared range of {self.classes[0]} to "
                f"{self.classes[-1]}. Mend it, or change the head's first label or its number of classes."
            )
        return {"labels": ids}

    def collate(self, arrays: Arrays, rows: np.ndarray) -> dict[str, np.ndarray]:
        ids = super().collate(arrays, rows)["labels"]
        return {"labels": ids.clip(0).astype(np.int64), "ids": ids, "labelled": ids != NO_LABEL}

    def spell(self, ids: np.ndarray) -> list[Any]:
        labels = [self.classes[i] for i in ids.tolist()]
        return list(map(int, labels)) if self.is_integer else list(labels)


@dataclass
class MultiLabels(Classes):
    kind = "multi_labels"
    separator: str | None
    always_some: bool
    """Whether every labelled training row has a label, so that every prediction should."""
    labelled_rows: int

    @staticmethod
    def fit(cells: Cells, profile: ColumnProfile, separator: str | None, rows: int) -> "MultiLabels":
        counts = profile.values
        classes = sorted(counts, key=_natural)
        always_some = all(labels != [] for labels in split_labels(cells.array, separator))
        merge = cells.reading.data.merge_labels
        return MultiLabels(
            classes, [counts[c] for c in classes], merge, separator, always_some, rows - profile.missing
        )

    def encode(self, cells: Cells) -> Arrays:
        rows = self._look_up(cells, self.separator)
        if unseen := sum(
            i < NO_LABEL for ids in rows for i in ids
        ):  # this file may join its labels another way
            for separator in {detect_separator(cells.array), "|"} - {None, self.separator}:
                other = self._look_up(cells, separator)
                if (fewer := sum(i < NO_LABEL for ids in other for i in ids)) < unseen:
                    rows, unseen = other, fewer
        return {"labels": Ragged.from_lists(rows)}

    def collate(self, arrays: Arrays, rows: np.ndarray) -> dict[str, np.ndarray]:
        """`labels` has a 1 for each known label. `ids` lists them all, padded with `NO_LABEL`."""
        ragged = arrays["labels"]
        assert isinstance(ragged, Ragged)
        ids = ragged.padded(rows, NO_LABEL)
        labels = np.zeros((len(rows), len(self.classes)), np.float32)
        labels[np.nonzero(ids >= 0)[0], ids[ids >= 0]] = 1
        is_empty = ragged.offsets[rows] == ragged.offsets[rows + 1]
        return {"labels": labels, "ids": ids, "labelled": is_empty | (ids[:, 0] != NO_LABEL)}

    def spell(self, chosen: np.ndarray) -> list[Any]:
        return ["|".join(self.classes[i] for i in np.flatnonzero(row)) for row in chosen]

    def _look_up(self, cells: Cells, separator: str | None) -> list[list[int]]:
        id_of, missing = functools.cache(self.id_of), cells.reading.data.missing
        return [
            [NO_LABEL]
            if labels is None or (len(labels) == 1 and labels[0] in missing)
            else sorted({*map(id_of, labels)})
            for labels in split_labels(cells.array, separator)
        ]


@dataclass
class NumberLabels(Codec):
    kind = "number_labels"
    format: dict[str, Any]
    mean: float
    spread: float

    @staticmethod
    def fit(cells: Cells, spelling: Any) -> "NumberLabels":
        values = read_numbers(cells, dataclasses.asdict(spelling))
        values = values[~np.isnan(values)] if not np.isnan(values).all() else np.zeros(1)
        return NumberLabels(dataclasses.asdict(spelling), float(values.mean()), float(values.std()) or 1.0)

    def encode(self, cells: Cells) -> Arrays:
        return {"values": read_numbers(cells, self.format)}

    def collate(self, arrays: Arrays, rows: np.ndarray) -> dict[str, np.ndarray]:
        values = super().collate(arrays, rows)["values"]
        standard = np.nan_to_num((values - self.mean) / self.spread).astype(np.float32)
        return {"labels": standard, "values": values, "labelled": ~np.isnan(values)}


def _natural(label: str) -> tuple[int, float, str]:
    """Numbers in their order, before other labels."""
    return (0, float(label), label) if _WHOLE.fullmatch(label) else (1, 0.0, label)
