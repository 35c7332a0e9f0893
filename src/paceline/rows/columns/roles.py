"""Columns that say when a row happened, whose it is and how much it counts, and those to leave out."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from paceline.data.cells import arrow
from paceline.data.cells.dates import DateFormat
from paceline.data.cells.hashing import hash_texts
from paceline.data.cells.labels import label_key
from paceline.data.cells.numbers import NumberFormat
from paceline.errors import PacelineError, shorten
from paceline.rows.columns.row_chunk import Cells, Piece

if TYPE_CHECKING:
    from paceline.data.profile.table import ColumnProfile


@dataclass
class RowWeights:
    """Stored with the codecs, since `evaluate` weighs its scores too."""

    column: str
    format: dict[str, Any]
    mean: float

    @staticmethod
    def fit(cells: Cells, profile: "ColumnProfile") -> "RowWeights":
        unscaled = RowWeights(cells.name, dataclasses.asdict(profile.number_format), 1.0)
        # What is wrong with a cell is told when the file is encoded, where its place is known.
        numbers = np.nan_to_num(cells.numbers(profile.number_format))
        if not numbers.any() and profile.type == "number":
            raise PacelineError(f'data.weight: column "{cells.name}" is 0 in every row. Name another.')
        return dataclasses.replace(unscaled, mean=float(np.abs(numbers).mean()) or 1.0)

    def relative(self, cells: Cells) -> np.ndarray:
        """Return the weights of a sample of rows. Bad cells count as 0 here, and `encode` reports them."""
        return np.nan_to_num(cells.numbers(NumberFormat(**self.format))).clip(0) / self.mean

    def encode(self, cells: Cells) -> np.ndarray:
        """With a mean of about 1, so that the unit of the weights does not change the model."""
        numbers = _complete(cells, cells.numbers(NumberFormat(**self.format)), "weight", "a number")
        for row in np.flatnonzero(numbers < 0)[:1].tolist():
            raise PacelineError(
                f'{cells.place(row)}: the weight in column "{cells.name}" is {numbers[row]:g}. '
                "A weight cannot be negative. Give 0 to a row that should not count."
            )
        return np.nan_to_num(numbers) / self.mean


@dataclass
class Ties:
    """The group and time columns. They are stored with the codecs, since `evaluate` counts units too."""

    group: str | None = None
    time: str | None = None
    is_date: bool = False
    time_format: dict[str, Any] = dataclasses.field(default_factory=dict)

    @staticmethod
    def of(group: str | None, time: "ColumnProfile | None") -> "Ties":
        if not time:
            return Ties(group)
        spelling = time.date_format if time.is_date else time.number_format
        return Ties(group, time.name, time.is_date, dataclasses.asdict(spelling))

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.group, self.time) if name]

    def encode(self, piece: Piece) -> dict[str, np.ndarray]:
        """Return each row's group and time, for those of the two columns that the piece has."""
        arrays = {}
        if self.group and self.group in piece.names:
            arrays["groups"] = groups(piece.cells(self.group), piece.start)
        if self.time and self.time in piece.names:
            cells = dataclasses.replace(piece.cells(self.time), reading=piece.reading.aside(), faults={})
            arrays["times"] = np.nan_to_num(self._times(cells), nan=-np.inf)
        return arrays

    def require_times(self, piece: Piece) -> None:
        if self.time:
            cells = piece.cells(self.time)
            _complete(cells, self._times(cells), "time", "a date" if self.is_date else "a date or a number")

    def _times(self, cells: Cells) -> np.ndarray:
        if self.is_date:
            return cells.seconds(DateFormat(**self.time_format))
        return cells.numbers(NumberFormat(**self.time_format))


def groups(cells: Cells, start: int) -> np.ndarray:
    """A hash for each row. A row without a group is one of its own; `start` is the first one's number."""
    texts, which = cells.distinct()
    merge = cells.reading.data.merge_labels
    hashes = hash_texts(arrow.strings([label_key(text or "", merge) for text in texts]))[which]
    is_alone = np.array([text is None for text in texts])[which]
    return hashes + is_alone * np.arange(start + 1, start + 1 + len(cells), dtype=np.uint64)


def _complete(cells: Cells, values: np.ndarray, role: str, wanted: str) -> np.ndarray:
    for row in np.flatnonzero(np.isnan(values)).tolist():
        if row in cells.faults and cells.faults[row].column is None:
            continue  # the whole line is unreadable, which is counted elsewhere
        cell = cells.array[row].as_py()
        found = "is empty" if cell is None or not str(cell).strip() else f'holds "{shorten(str(cell))}"'
        raise PacelineError(
            f'{cells.place(row)}: column "{cells.name}" {found}, and data.{role} needs {wanted} '
            "in every row. "
            "Fill it in, or remove the row."
        )
    return values
