"""The columns with a special role: each row's time, group and sample weight."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from paceline.data.cells import arrow
from paceline.data.cells.dates import DateFormat
from paceline.data.cells.hashing import hash_texts
from paceline.data.cells.labels import label_key
from paceline.data.cells.numbers import NumberFormat
from paceline.errors import PacelineError, shorten
from paceline.rows.columns.row_chunk import Cells, RowChunk

if TYPE_CHECKING:
    from paceline.data.profile.table import ColumnProfile


@dataclass
class RowWeights:
    """The sample weight column. It is stored with the codecs, since `evaluate` weights its metrics too."""

    column: str
    format: dict[str, Any]
    mean: float

    @staticmethod
    def fit(cells: Cells, profile: "ColumnProfile") -> "RowWeights":
        # What is wrong with a cell is reported when the file is encoded, where its location is known.
        numbers = np.nan_to_num(cells.numbers(profile.number_format))
        if not numbers.any() and profile.type == "number":
            raise PacelineError(f'data.weight: column "{cells.name}" is 0 in every row. Name another.')
        return RowWeights(cells.name, asdict(profile.number_format), float(np.abs(numbers).mean()) or 1.0)

    def relative(self, cells: Cells) -> np.ndarray:
        """Return the weights of a sample of rows. Bad cells count as 0 here, and `encode` reports them."""
        return np.nan_to_num(cells.numbers(NumberFormat(**self.format))).clip(0) / self.mean

    def encode(self, cells: Cells) -> np.ndarray:
        """Return weights scaled to a mean of about 1, so that their unit does not change the model."""
        numbers = _require_complete(cells, cells.numbers(NumberFormat(**self.format)), "weight", "a number")
        for row in np.flatnonzero(numbers < 0)[:1].tolist():
            raise PacelineError(
                f'{cells.place(row)}: the weight in column "{cells.name}" is {numbers[row]:g}. '
                "A weight cannot be negative. Give 0 to a row that should not count."
            )
        return np.nan_to_num(numbers) / self.mean


@dataclass
class GroupAndTime:
    """The group and time columns. They are stored with the codecs, since `evaluate` needs them too.

    It uses them to tell which rows are independent.
    """

    group: str | None = None
    time: str | None = None
    is_date: bool = False
    time_format: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(group: str | None, time: "ColumnProfile | None") -> "GroupAndTime":
        """Build it from the group column's name and the time column's profile."""
        if not time:
            return GroupAndTime(group)
        time_format = time.date_format if time.is_date else time.number_format
        return GroupAndTime(group, time.name, time.is_date, asdict(time_format))

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.group, self.time) if name]

    def encode(self, chunk: RowChunk) -> dict[str, np.ndarray]:
        """Return each row's group and time, for those of the two columns that the chunk has."""
        arrays = {}
        if self.group and self.group in chunk.names:
            arrays["groups"] = hash_groups(chunk.cells(self.group), chunk.start)
        if self.time and self.time in chunk.names:
            arrays["times"] = np.nan_to_num(self._parse_times(chunk.cells(self.time).quiet()), nan=-np.inf)
        return arrays

    def require_times(self, chunk: RowChunk) -> None:
        """Raise if there is a time column and any row lacks a valid time."""
        if self.time:
            cells, expected = chunk.cells(self.time), "a date" if self.is_date else "a date or a number"
            _require_complete(cells, self._parse_times(cells), "time", expected)

    def _parse_times(self, cells: Cells) -> np.ndarray:
        if self.is_date:
            return cells.seconds(DateFormat(**self.time_format))
        return cells.numbers(NumberFormat(**self.time_format))


def hash_groups(cells: Cells, start: int) -> np.ndarray:
    """Return a hash of each row's group. A row without one gets a unique hash.

    `start` is the index of the first row in the table.
    """
    texts, inverse = cells.distinct()
    merge = cells.reading.data.merge_labels
    hashes = hash_texts(arrow.strings([label_key(text or "", merge) for text in texts]))[inverse]
    has_no_group = np.array([text is None for text in texts])[inverse]
    return hashes + has_no_group * np.arange(start + 1, start + 1 + len(cells), dtype=np.uint64)


def _require_complete(cells: Cells, values: np.ndarray, role: str, expected: str) -> np.ndarray:
    """Return `values`, or raise for the first one that is NaN in an otherwise readable row."""
    for row in np.flatnonzero(np.isnan(values)).tolist():
        if row in cells.faults and cells.faults[row].column is None:
            continue  # the whole line is unreadable, which is counted elsewhere
        cell = cells.array[row].as_py()
        problem = "is empty" if cell is None or not str(cell).strip() else f'holds "{shorten(str(cell))}"'
        raise PacelineError(
            f'{cells.place(row)}: column "{cells.name}" {problem}, and data.{role} needs {expected} '
            "in every row. Fill it in, or remove the row."
        )
    return values
