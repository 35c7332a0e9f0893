"""What a column's cells say about how they are to be read."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass
class Clues:
    """Counts, so they are the same however the column is cut. A reading is a decimal mark or a date order."""

    present: int = 0
    readable: int = 0
    fits: Counter[str] = field(default_factory=Counter)
    witnesses: dict[str, str] = field(default_factory=dict)
    """For each reading, a cell that it fits and another does not."""
    doubtful: str | None = None
    """A cell such as 1,234 or 01/02/2024, whose value depends on the reading."""
    doubtful_rows: int = 0

    def add(self, cell: str, rows: int, values: Mapping[str, float | None]) -> None:
        """`values` has the cell's under each reading, or None where that does not fit."""
        fitting = [reading for reading, value in values.items() if value is not None]
        self.readable += rows if fitting else 0
        self.fits.update(dict.fromkeys(fitting, rows))
        if len(fitting) < len(values):
            self.witnesses = dict.fromkeys(fitting, cell) | self.witnesses
        if len({values[reading] for reading in fitting}) > 1:
            self.doubtful_rows += rows
            if not self.doubtful or ("," in cell and "," not in self.doubtful):  # that is never plain
                self.doubtful = cell

    def best(self, readings: Sequence[str]) -> list[str]:
        """Those that fit the most rows."""
        most = max(self.fits[reading] for reading in readings)
        return [reading for reading in readings if self.fits[reading] == most]

    def prove(self, reading: str) -> bool:
        """Whether no cell speaks against it, and those for it are too many to be slips."""
        lead = self.fits[reading] - max((n for other, n in self.fits.items() if other != reading), default=0)
        return self.fits[reading] == self.readable and 20 * lead >= self.doubtful_rows
