"""Collect evidence from a column's cells about its decimal mark or date order."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass
class FormatEvidence:
    """Counts of the cells that parse under each candidate format, which is a decimal mark or a date order.

    The counts do not depend on how the column is split into chunks.
    """

    present: int = 0
    readable: int = 0
    fits: Counter[str] = field(default_factory=Counter)
    example_cells: dict[str, str] = field(default_factory=dict)
    """This maps each format to an example cell that parses under it but not under some other format."""
    ambiguous_cell: str | None = None
    """This is an example cell whose value depends on the format, such as 1,234 or 01/02/2024."""
    ambiguous_rows: int = 0

    def add(self, cell: str, rows: int, values: Mapping[str, float | None]) -> None:
        """Count a cell that occurs in `rows` rows.

        `values` maps each format to the cell's parsed value, or to None if it does not parse.
        """
        valid_formats = [format for format, value in values.items() if value is not None]
        self.readable += rows if valid_formats else 0
        self.fits.update(dict.fromkeys(valid_formats, rows))
        if len(valid_formats) < len(values):
            self.example_cells = dict.fromkeys(valid_formats, cell) | self.example_cells
        if len({values[format] for format in valid_formats}) > 1:
            self.ambiguous_rows += rows
            # An example with a comma is preferred, since it is never a plain number.
            if not self.ambiguous_cell or ("," in cell and "," not in self.ambiguous_cell):
                self.ambiguous_cell = cell

    def best(self, formats: Sequence[str]) -> list[str]:
        """Return the formats that parse the most rows."""
        most = max(self.fits[format] for format in formats)
        return [format for format in formats if self.fits[format] == most]

    def is_conclusive(self, format: str) -> bool:
        """Return whether no cell contradicts the format, and too many support it to be typing errors."""
        lead = self.fits[format] - max((n for other, n in self.fits.items() if other != format), default=0)
        return self.fits[format] == self.readable and 20 * lead >= self.ambiguous_rows
