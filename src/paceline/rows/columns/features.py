"""The features and targets that trees and the linear model are fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

Tensors = dict[str, np.ndarray]
"""The arrays of a fitted model, as they are stored."""


@dataclass(frozen=True)
class Sparse:
    """A sparse matrix in CSR form, with each row's length in place of offsets."""

    values: np.ndarray
    columns: np.ndarray
    lengths: np.ndarray
    width: int


@dataclass(frozen=True)
class Features:
    """The feature matrices of some rows, grouped by the kind of input."""

    numbers: np.ndarray
    """A quantile rank, a z-score and a missing flag for each number, as [rows, numbers, 3]."""
    categories: np.ndarray
    """The category ids, as [rows, categories]."""
    sizes: tuple[int, ...]
    """The number of ids in each categorical column."""
    vectors: np.ndarray
    """The z-scores of the vector inputs, as [rows, width]."""
    bags: tuple[Sparse, ...]
    """The sparse features of the text inputs, such as bags of n-grams."""
    scales: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))
    """The mean and the standard deviation behind each number's z-score."""

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def is_empty(self) -> bool:
        """Whether there are no feature columns of any kind."""
        return not (self.numbers.shape[1] or self.sizes or self.vectors.shape[1] or self.bags)

    def without_text(self) -> "Features":
        return replace(self, bags=())

    def take(self, rows: np.ndarray) -> "Features":
        """Return some rows, without the text."""
        numbers, categories, vectors = self.numbers[rows], self.categories[rows], self.vectors[rows]
        return Features(numbers, categories, self.sizes, vectors, (), self.scales)

    @staticmethod
    def joined(parts: Sequence["Features"]) -> "Features":
        """Concatenate the rows of several batches of features."""
        by_input = zip(*(part.bags for part in parts), strict=True)
        bags = tuple(_concatenate_fields(bag_parts, "values", "columns", "lengths") for bag_parts in by_input)
        return replace(_concatenate_fields(parts, "numbers", "categories", "vectors"), bags=bags)


@dataclass(frozen=True)
class Targets:
    """One head's labels, on the scale of the model's outputs."""

    loss: Literal["softmax", "sigmoid", "squares", "absolute", "quantile", "tweedie"]
    values: np.ndarray
    """Ones and zeros for classes, or a z-score for a number, as [rows, outputs]."""
    weights: np.ndarray
    """The sample weights, as [rows, 1] or [rows, outputs]. They are 0 where there is no label."""
    zero: float = 0.0
    """The z-score of the value 0, for a regression target."""
    parameter: float = 0.0
    """The quantile loss's level, or the Tweedie loss's power, which is 1 for Poisson."""

    def take(self, rows: np.ndarray) -> "Targets":
        return replace(self, values=self.values[rows], weights=self.weights[rows])

    @staticmethod
    def joined(parts: Sequence["Targets"]) -> "Targets":
        """Concatenate the rows of several batches of targets."""
        return _concatenate_fields(parts, "values", "weights")

    @property
    def has_log_link(self) -> bool:
        """Whether effects multiply: by the loss, or as the target is never negative and has a long tail."""
        if self.loss != "squares":
            return self.loss == "tweedie"
        known = self.values[self.weights[:, 0] > 0, 0].astype(np.float64)
        is_amount = known.min() >= self.zero - 1e-6 * abs(self.zero)
        return bool(is_amount and np.mean((known - known.mean()) ** 3) > known.std() ** 3 > 0)

    @property
    def is_number(self) -> bool:
        """Whether the task is regression."""
        return self.loss not in ("softmax", "sigmoid")

    @property
    def is_two_classes(self) -> bool:
        return self.loss == "softmax" and self.values.shape[1] == 2

    def distinct_values(self) -> np.ndarray:
        """Return the target columns that need a model output: all, or for two classes only the second."""
        return self.values[:, 1:] if self.is_two_classes else self.values


def _concatenate_fields(parts: Sequence[Any], *names: str) -> Any:
    """Return a copy of the first dataclass, in which the named arrays hold the rows of all the parts."""
    arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
    return replace(parts[0], **arrays)
