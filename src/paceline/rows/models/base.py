"""What a member is given while it is fitted: its order, some cores, and a way to tell its progress."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from paceline.rows.columns.features import Features, Targets
from paceline.rows.data.folds import Folding

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Problem:
    features: Features
    targets: Targets
    parts: np.ndarray
    """Each row's part in the folding."""
    folding: Folding
    groups: np.ndarray
    """A random number for each row. Rows that must not vouch for each other share one."""
    seed: int

    @property
    def is_solvable(self) -> bool:
        """With very few labels, a fit may have none to learn from, or there may be none to judge by."""
        fits = range(self.folding.fits)
        return all(len(self.learnt(fit)) > 1 for fit in fits) and any(len(self.judged(fit)) for fit in fits)

    def learnt(self, fit: int) -> np.ndarray:
        """The labelled rows that a fit learns from."""
        return np.flatnonzero(self.folding.learns[fit][self.parts] & self.targets.weights.any(1))

    def judged(self, fit: int) -> np.ndarray:
        return np.flatnonzero(self.folding.judges[fit][self.parts] & self.targets.weights.any(1))


@dataclass(frozen=True)
class Order:
    """All the fits of one member for one head."""

    member: str
    head: str
    settings: Any
    problem: Problem


@dataclass
class Workshop:
    cores: int = 1
    """It may change at any moment, so no result may depend on it."""
    tell: Callable[[str], None] = lambda status: None

    def each(self, work: Callable[[T], U], items: Iterable[T]) -> list[U]:
        with ThreadPoolExecutor(self.cores) as pool:
            return list(pool.map(work, items))
