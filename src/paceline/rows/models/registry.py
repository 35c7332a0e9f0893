"""The members other than the network, by their names in `blend.members`."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, cast

import numpy as np

from paceline.rows.columns.features import Features, Tensors
from paceline.rows.models.base import FitContext, Problem


class PredictorModule(Protocol):
    """The interface of a module that predicts with a fitted member."""

    def predict(self, tensors: Tensors, features: Features, fits: Sequence[int]) -> np.ndarray:
        """Return the mean scores of the given fits. With two classes, only the second has a logit."""

    def delivered(self, tensors: Tensors, fits: Sequence[int]) -> tuple[Tensors, Sequence[int]]:
        """Return only the tensors needed for the mean of the given fits, and those fits' new indices."""


@dataclass(frozen=True)
class MemberKind:
    """The modules that run and fit a member. They are named, as only the subprocess may import a fitter."""

    runs: str
    fits: str
    reads_words: bool

    def fitted(self) -> PredictorModule:
        """Import the module that predicts with this member."""
        return cast(PredictorModule, importlib.import_module(f"{__package__}.{self.runs}"))

    def fitter(self) -> Callable[[Problem, Any, FitContext], Tensors]:
        """Import the function that fits this member."""
        return importlib.import_module(f"{__package__}.{self.fits}").fit


# Members are fitted in this order, the fastest first.
MEMBERS = {
    "linear": MemberKind("linear", "linear_fitting", reads_words=True),
    "trees": MemberKind("trees", "boosting", reads_words=False),
}
