"""What a member receives while it is fitted: its job, some cores, and a progress callback."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from paceline.rows.columns.features import Features, Targets
from paceline.rows.data.folds import FoldScheme

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Problem:
    """The features, targets and cross-validation folds on which a member is fitted for one head."""

    features: Features
    targets: Targets
    parts: np.ndarray
    """Each row's fold id."""
    folding: FoldScheme
    groups: np.ndarray
    """A random number for each row. Rows that could leak their labels to each other share one."""
    seed: int

    @property
    def is_solvable(self) -> bool:
        """Return whether every fit has at least two training rows, and some fit has a validation row."""
        fits = range(self.folding.fits)
        return all(len(self.train_indices(fit)) > 1 for fit in fits) and any(
            len(self.valid_indices(fit)) for fit in fits
        )

    def train_indices(self, fit: int) -> np.ndarray:
        """Return the indices of the labelled rows that a fit trains on."""
        return np.flatnonzero(self.folding.train_mask[fit][self.parts] & self.targets.weights.any(1))

    def valid_indices(self, fit: int) -> np.ndarray:
        """Return the indices of the labelled rows that a fit is validated on."""
        return np.flatnonzero(self.folding.valid_mask[fit][self.parts] & self.targets.weights.any(1))


@dataclass(frozen=True)
class FitJob:
    """A job that runs all the cross-validation fits of one member for one head."""

    member: str
    head: str
    settings: Any
    problem: Problem


@dataclass
class FitContext:
    """The cores and the progress callback that a member may use while it is fitted."""

    cores: int = 1
    """The number of cores can change at any moment, so no result may depend on it."""
    tell: Callable[[str], None] = lambda status: None

    def each(self, work: Callable[[T], U], items: Iterable[T]) -> list[U]:
        """Map `work` over `items` in a pool of `cores` threads."""
        with ThreadPoolExecutor(self.cores) as pool:
            return list(pool.map(work, items))
