"""The categorical input."""

import functools
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from paceline.config.inputs import CategoryInput
from paceline.data.cache import Arrays
from paceline.data.cells.labels import label_key
from paceline.data.cells.matching import KnownLabels, are_booleans, hash_labels
from paceline.data.cells.words import most_frequent
from paceline.data.privacy import MIN_SHARED_ROWS
from paceline.rows.columns.base import ColumnSample, Dense, JsonSchema, Probe
from paceline.rows.columns.input_base import Input, InputKind
from paceline.rows.columns.inputs.table_defaults import table_defaults
from paceline.rows.columns.row_chunk import Cells

MAX_VALUES = 100_000
LISTED_VALUES = 200
OTHER, MISSING = 0, 1


@dataclass
class Categories(Input):
    """The codec that maps each value to an id, with one id for unknown values and one for missing."""

    kind, block = "category", "categories"
    values: list[str]
    """The values that are stored as plain text, commonest first."""
    merge: bool
    """Whether values that are spelling variants of each other count as one, as `data.merge_labels` sets."""
    closed: bool = False
    """Whether the codec knows every training value, so that any other is unexpected."""
    hashes: np.ndarray = field(default_factory=lambda: hash_labels([], False))
    """The hashes of the rarer values, whose ids follow those of `values`."""
    counted: bool = False
    """Whether `values` are known to be shared by many rows. Versions before 0.3.0 stored all as text."""

    @staticmethod
    def fit(cells: Cells, min_count: int) -> "Categories":
        texts, inverse = cells.distinct()
        merge = cells.reading.data.merge_labels
        counts: Counter[str] = Counter()
        for text, count in zip(texts, np.bincount(inverse, minlength=len(texts)).tolist(), strict=True):
            if text is not None:
                counts[label_key(text, merge)] += count
        common = most_frequent(counts, MAX_VALUES, min_count)
        shared = sum(counts[key] >= MIN_SHARED_ROWS for key in common)
        codec = Categories(common, merge, closed=len(common) == len(counts), counted=True)
        return codec._hash_values_from(shared)

    def hashed(self) -> "Categories":
        return self if self.counted else self._hash_values_from(0)

    def public(self) -> "Categories":
        return replace(self, hashes=np.zeros_like(self.hashes)) if self.counted else self

    def _hash_values_from(self, start: int) -> "Categories":
        """Return a copy that keeps only hashes of the values from index `start` on."""
        if not len(self.hashes) and are_booleans(self.values):  # true and false name nobody
            return self
        hashes = np.concatenate([hash_labels(self.values[start:], self.merge), self.hashes])
        return replace(self, values=self.values[:start], hashes=hashes)

    @property
    def size(self) -> int:
        return len(self.values) + len(self.hashes) + 2

    @functools.cached_property
    def _known(self) -> KnownLabels:
        return KnownLabels(self.values, self.merge, self.hashes)

    def encode(self, cells: Cells) -> Arrays:
        texts, value_ids, inverse = cells.look_up(self._known)
        ids = [
            MISSING if text is None else OTHER if i is None else i + 2
            for text, i in zip(texts, value_ids, strict=True)
        ]
        encoded = np.array(ids, np.int32)[inverse]
        message = "holds a value that was rare or absent in training"
        cells.note_rows(encoded == OTHER, message, is_routine=not self.closed)
        return {"categories": encoded[:, None]}

    def probe(self, probe: Probe) -> Dense:
        return {"categories": probe.random.integers(0, self.size, (probe.rows, 1))}

    def json_schema(self) -> JsonSchema:
        types = ["string", "number", "boolean", "null"]
        examples = self.values[:LISTED_VALUES] if self.counted else []
        return {"type": types, "description": "One value. It may be new.", "examples": examples}


def _fit(settings: CategoryInput, sample: ColumnSample) -> list[Input]:
    return [Categories.fit(sample.cells, settings.min_count)]


KIND = InputKind((Categories,), _fit, table_defaults)
