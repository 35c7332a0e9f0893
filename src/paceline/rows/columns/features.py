"""The features and targets that trees and the linear model are fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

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

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def is_empty(self) -> bool:
        """Whether there are no feature columns of any kind."""
        return not (self.numbers.shape[1] or self.sizes or self.vectors.shape[1] or self.bags)

    def without_text(self) -> "Features":
        return replace(self, bags=())

    @staticmethod
    def joined(parts: Sequence["Features"]) -> "Features":
        """Concatenate the rows of several batches of features."""
        bags = tuple(
            Sparse(
                _concatenate_field(bag_parts, "values"),
                _concatenate_field(bag_parts, "columns"),
                _concatenate_field(bag_parts, "lengths"),
                bag_parts[0].width,
            )
            for bag_parts in zip(*(part.bags for part in parts), strict=True)
        )
        numbers, categories = _concatenate_field(parts, "numbers"), _concatenate_field(parts, "categories")
        return Features(numbers, categories, parts[0].sizes, _concatenate_field(parts, "vectors"), bags)


@dataclass(frozen=True)
class Targets:
    """One head's labels, on the scale of the model's outputs."""

    loss: Literal["softmax", "sigmoid", "squares", "absolute"]
    values: np.ndarray
    """Ones and zeros for classes, or a z-score for a number, as [rows, outputs]."""
    weights: np.ndarray
    """The sample weights, as [rows, 1] or [rows, outputs]. They are 0 where there is no label."""
    zero: float = 0.0
    """The z-score of the value 0, for a regression target."""

    @staticmethod
    def joined(parts: Sequence["Targets"]) -> "Targets":
        """Concatenate the rows of several batches of targets."""
        return replace(
            parts[0], values=_concatenate_field(parts, "values"), weights=_concatenate_field(parts, "weights")
        )

    @property
    def is_skewed_amount(self) -> bool:
        """Whether the target is never negative and has a long tail, as prices and counts have."""
        known = self.values[self.weights[:, 0] > 0, 0].astype(np.float64)
        is_amount = self.loss == "squares" and known.min() >= self.zero - 1e-6 * abs(self.zero)
        return bool(is_amount and np.mean((known - known.mean()) ** 3) > known.std() ** 3 > 0)

    @property
    def is_number(self) -> bool:
        """Whether the task is regression."""
        return self.loss in ("squares", "absolute")

    @property
    def is_two_classes(self) -> bool:
        return self.loss == "softmax" and self.values.shape[1] == 2

    def distinct_values(self) -> np.ndarray:
        """Return the target columns that need a model output: all, or for two classes only the second."""
        return self.values[:, 1:] if self.is_two_classes else self.values


def _concatenate_field(parts: Sequence[object], name: str) -> np.ndarray:
    return np.concatenate([getattr(part, name) for part in parts])
