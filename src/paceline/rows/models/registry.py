"""The members beside the network, by their name in `blend.members`."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, cast

import numpy as np

from paceline.rows.columns.features import Features, Tensors
from paceline.rows.models.base import Problem, Workshop


class Fitted(Protocol):
    """A module that runs a member."""

    def predict(self, tensors: Tensors, features: Features, fits: Sequence[int]) -> np.ndarray:
        """The mean scores of some fits. Of two classes, only the second has one."""

    def delivered(self, tensors: Tensors, fits: Sequence[int]) -> tuple[Tensors, Sequence[int]]:
        """No more than is needed for the mean of some fits, and the fits to ask for then."""


@dataclass(frozen=True)
class MemberKind:
    """Its modules are named, since only the members' own process may import those that fit."""

    runs: str
    fits: str
    reads_words: bool

    def fitted(self) -> Fitted:
        return cast(Fitted, importlib.import_module(f"{__package__}.{self.runs}"))

    def fitter(self) -> Callable[[Problem, Any, Workshop], Tensors]:
        return importlib.import_module(f"{__package__}.{self.fits}").fit


# In the order of their fitting: the quickest first.
MEMBERS = {
    "linear": MemberKind("linear", "linear_fitting", reads_words=True),
    "trees": MemberKind("trees", "boosting", reads_words=False),
}
