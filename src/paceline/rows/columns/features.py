"""What a member sees of some rows, and what it is asked to learn from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

Tensors = dict[str, np.ndarray]
"""A fitted member, as it is stored."""


@dataclass(frozen=True)
class Sparse:
    """Rows of a wide matrix that is mostly zeros."""

    values: np.ndarray
    columns: np.ndarray
    lengths: np.ndarray
    width: int


@dataclass(frozen=True)
class Features:
    numbers: np.ndarray
    """[rows, numbers, 3]: a rank from 0 to 1, a standard score, and whether it is missing."""
    categories: np.ndarray
    """[rows, categories]: ids."""
    sizes: tuple[int, ...]
    """How many ids each category has."""
    vectors: np.ndarray
    """[rows, width]: standard scores."""
    bags: tuple[Sparse, ...]

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def is_empty(self) -> bool:
        return not (self.numbers.shape[1] or self.sizes or self.vectors.shape[1] or self.bags)

    def without_words(self) -> "Features":
        return replace(self, bags=())

    @staticmethod
    def joined(parts: Sequence["Features"]) -> "Features":
        bags = tuple(
            Sparse(_join(own, "values"), _join(own, "columns"), _join(own, "lengths"), own[0].width)
            for own in zip(*(part.bags for part in parts), strict=True)
        )
        numbers, categories = _join(parts, "numbers"), _join(parts, "categories")
        return Features(numbers, categories, parts[0].sizes, _join(parts, "vectors"), bags)


@dataclass(frozen=True)
class Targets:
    """One head's labels, on the scale of its scores."""

    loss: Literal["softmax", "sigmoid", "squares", "absolute"]
    values: np.ndarray
    """[rows, scores]: ones and zeros for classes, or a standard score."""
    weights: np.ndarray
    """[rows, 1] or [rows, scores]. It is 0 where there is no label."""
    zero: float = 0.0
    """For a number: the standard score of 0."""

    @staticmethod
    def joined(parts: Sequence["Targets"]) -> "Targets":
        return replace(parts[0], values=_join(parts, "values"), weights=_join(parts, "weights"))

    @property
    def is_skewed_amount(self) -> bool:
        """Whether it is never negative and has a long tail, as prices and counts have."""
        known = self.values[self.weights[:, 0] > 0, 0].astype(np.float64)
        is_amount = self.loss == "squares" and known.min() >= self.zero - 1e-6 * abs(self.zero)
        return bool(is_amount and np.mean((known - known.mean()) ** 3) > known.std() ** 3 > 0)

    @property
    def is_number(self) -> bool:
        return self.loss in ("squares", "absolute")

    @property
    def is_two_classes(self) -> bool:
        return self.loss == "softmax" and self.values.shape[1] == 2

    def distinct_values(self) -> np.ndarray:
        """Of two classes, only the second needs a score."""
        return self.values[:, 1:] if self.is_two_classes else self.values


def _join(owners: Sequence[object], name: str) -> np.ndarray:
    return np.concatenate([getattr(owner, name) for owner in owners])
