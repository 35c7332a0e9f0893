"""What the codecs of inputs and of heads share: their base class, and the arrays that they exchange."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from paceline.data.cache import Arrays
from paceline.data.ragged import Ragged
from paceline.rows.columns.row_chunk import Cells

if TYPE_CHECKING:
    from paceline.data.profile.table import ColumnProfile

T = TypeVar("T")

Dense = dict[str, np.ndarray]
"""A batch, or a predictor's outputs. A codec sees only its column's arrays, without the `COLUMN/` prefix."""
Predictor = Callable[[Dense], Dense]
"""A function from a batch to each head's outputs and each encoder's attention, keyed `COLUMN/part`."""
JsonSchema = dict[str, Any]


def of_column(arrays: Mapping[str, T], name: str) -> dict[str, T]:
    """Return the arrays whose keys are `name/part`, keyed by `part` alone."""
    prefix = f"{name}/"
    return {key[len(prefix) :]: array for key, array in arrays.items() if key[: key.rfind("/") + 1] == prefix}


@dataclass(frozen=True)
class ColumnSample:
    """The training cells and statistics of one column, on which its codec is fitted."""

    cells: Cells
    """The cells of all training rows, or of a sample if there are very many."""
    profile: "ColumnProfile"
    rows: int
    """The number of rows in the whole table, which the profile describes."""
    neighbour: Callable[[str], "ColumnSample"]
    """A function that returns the same data for another column."""
    inputs: Mapping[str, list[Any]] = field(default_factory=dict)
    """The fitted codecs of the inputs. They are given only when a head is fitted."""


@dataclass(frozen=True)
class Probe:
    """A generator of random dummy arrays, used to trace a network and to check its exported graph."""

    random: np.random.Generator
    rows: int
    length: int

    def ids(self, low: int, high: int, longest: int | None = None) -> np.ndarray:
        """Return random id sequences, padded with 0. The first has no padding, as in a real batch."""
        length = min(self.length, longest or self.length)
        lengths = np.concatenate([[length], self.random.integers(1, length + 1, self.rows - 1)])
        return self.random.integers(low, high, (self.rows, length)) * (np.arange(length) < lengths[:, None])

    def floats(self, *shape: int) -> np.ndarray:
        """Return uniform random numbers from 0 to 1, as [rows, *shape]."""
        return self.random.random((self.rows, *shape), np.float32)


class Codec:
    """A fitted encoder of one column.

    Subclasses are dataclasses. Their fields, which are JSON values and arrays, are all that is stored.
    """

    kind: ClassVar[str]
    """The codec's name in `columns.json`, which can never change."""
    free_axes: ClassVar[Mapping[str, list[str]]] = {}
    """The names of each array's dynamic axes in an exported graph, apart from the batch axis."""

    def encode(self, cells: Cells) -> Arrays:
        """Convert a column's cells to named arrays with one entry for each row."""
        raise NotImplementedError

    def collate(self, arrays: Arrays, rows: np.ndarray) -> Dense:
        """Return the given rows of the encoded arrays as a batch, padding the ragged ones."""
        return {name: a.padded(rows) if isinstance(a, Ragged) else a[rows] for name, a in arrays.items()}

    def probe(self, probe: Probe) -> Dense:
        """Return a random dummy batch of the arrays that the network reads when it predicts."""
        return {}
