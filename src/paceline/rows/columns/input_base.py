"""The interface that every kind of input implements, so that no other module checks the kind."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from paceline.config.schema import Config
from paceline.config.user_config import UserConfig, Values
from paceline.data.cells import arrow
from paceline.data.cells.text import format_cell
from paceline.rows.columns.base import Codec, ColumnSample, Dense, JsonSchema
from paceline.rows.columns.features import Sparse
from paceline.rows.columns.row_chunk import MAX_CHUNK_ROWS, Cells, ReadContext, RowFault
from paceline.rows.columns.summary import DataSummary


class Batching(enum.Enum):
    """How an input prefers training rows to be grouped into batches."""

    ANY = enum.auto()
    LIKE_LENGTHS = enum.auto()
    MIXED = enum.auto()


class BadValue(Exception):
    """A value in a request that its column cannot take."""

    def __init__(self, row: int, cause: str, too_large: bool = False) -> None:
        self.row, self.cause, self.too_large = row, cause, too_large

    @staticmethod
    def of(row: int, fault: RowFault) -> "BadValue":
        """Build the error for a request's row from the reason that its cell was rejected."""
        return BadValue(row, f"it {fault.cause}" + " Fix it, or send null." * fault.may_mean_missing)


class Input(Codec):
    """A codec for an input column. If a column has several, the first collates and parses JSON for all."""

    block: ClassVar[str | None] = None
    """The name of the array that it shares with similar columns, so that a wide table is cheap to batch."""
    padded: ClassVar[str | None] = None
    """The name of the ragged array whose lengths decide how much of a batch is padding."""
    batching: ClassVar[Batching] = Batching.ANY
    is_costly: ClassVar[bool] = False
    """Whether it is so slow to encode that it gets a cache entry of its own."""
    is_text: ClassVar[bool] = False
    """Whether it reads words, so that their importance can be measured by leaving some out."""
    batch_tokens: ClassVar[int | None] = None
    """The most padded entries in a batch for inference, if it never truncates a row."""

    def block_width(self) -> int:
        """Return how many columns this input fills in the array that it shares with others of its kind."""
        return 1

    def preload(self) -> None:
        """Load what `encode` loads on first use, so that a missing library stops a server at start-up."""

    def neighbours(self) -> list[str]:
        """Return the names of the other columns that this codec reads."""
        return []

    def model_features(self, batch: Dense) -> np.ndarray | Sparse | None:
        """Return the column's features for trees and the linear model, if it is in no shared `block`."""
        return None

    def chunk_share(self) -> float:
        """Return the fraction of a chunk's memory budget that one row takes."""
        return 0.0

    def scoring_rows(self) -> int:
        """Return the largest batch size for inference."""
        return 4096 if self.block else 256

    def graph_rows(self, batch: Dense) -> int:
        """Return how many rows of this batch an exported graph should take at once, at most."""
        return MAX_CHUNK_ROWS

    def trimmed(self, batch: Dense) -> Dense:
        """Return a slice of a batch without the padding that only the other rows needed."""
        return batch

    def json_schema(self) -> JsonSchema:
        """Return the JSON Schema of this input's field in a prediction request."""
        return {"type": ["string", "null"], "description": "Text."}

    def typical_value(self) -> str | None:
        """Return a typical cell value, or None if the fitted statistics do not give one."""
        return None

    def hashed(self) -> "Input":
        """Return an equivalent codec that holds only hashes of the values that may be rare.

        A fitted codec already does, unless a version before 0.3.0 stored it.
        """
        return self

    def public(self) -> "Input":
        """Return a codec whose warnings do not reveal to a client which rare values training saw."""
        return self

    def from_json(self, name: str, values: list[Any], reading: ReadContext) -> list[Any]:
        """Normalise one request's values, so that they mean the same in a batch with any other requests."""
        for row, value in enumerate(values):
            if isinstance(value, list | dict):
                kind = "a list" if isinstance(value, list) else "an object"
                raise BadValue(row, f"it is {kind}. Send one value.")
        return [format_cell(value) for value in values]

    def json_array(self, values: list[Any]) -> pa.Array:
        """Convert the values that `from_json` returned to an Arrow array."""
        return arrow.strings(values)

    def canonical_strings(self, cells: Cells) -> list[str] | None:
        """Return the values as canonical strings, or None if files and requests write them alike."""
        return None

    def explanation_columns(self, settings: Any) -> tuple[str, ...]:
        """Return the suffixes of the `INPUT_key_*` output columns that explain a prediction."""
        return ()

    def reasons(self, cells: Cells, outputs: Dense) -> list[dict[str, str]]:
        """Return each row's explanation, as a text for each suffix in `explanation_columns`."""
        raise NotImplementedError

    def attention(self, cells: Cells, outputs: Dense) -> list[Any] | None:
        """Return one row's sentences and words with their attention weights, for the report."""
        return None

    def knows_a_word(self, text: str) -> bool:
        """Return whether a text has a word that was common in training. Rare ones must not be given away."""
        return True

    def thumbnails(self, cells: Cells) -> list[str] | None:
        """Return one row as base64 JPEGs for the report, or None if it is shown as text."""
        return None


@dataclass(frozen=True)
class InputKind:
    """The registry entry for an input `type`: its codecs, and how to fit and configure them."""

    codecs: tuple[type[Input], ...]
    fit: Callable[[Any, ColumnSample], list[Input]]
    """A function that fits the codecs, given the input's settings and training data."""
    defaults: Callable[[DataSummary, list[str]], Values]
    """A function that returns the run's defaults, given the inputs of all kinds that share it."""
    check: Callable[[Config, UserConfig, str], None] | None = None
    """A function that raises if one input's settings conflict with the rest of the config."""
    hash_files: Callable[[Callable[[], Any]], str] | None = None
    """A function that hashes the files that the cells name, given a function that yields the cells."""
    screen: Callable[[Any, ColumnSample], list[Input]] | None = None
    """A stand-in for a slow or downloading `fit` in `check`. It fits only codecs that can reject a cell."""
    is_blended: bool = True
    """Whether trees or a linear model can read it, as it is encoded by default."""
    profiled_as: str | None = None
    """The profiler's type that its cells resemble, such as "number", if the profiler lacks this type."""
