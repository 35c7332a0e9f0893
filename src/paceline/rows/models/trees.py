"""Prediction with the `trees` member: its input columns and its scores."""

from collections.abc import Sequence

import numpy as np

from paceline.rows.columns.features import Features, Tensors
from paceline.rows.models import target_encoding
from paceline.rows.models.tree_arrays import Forest

MISSING_RANK = -1.0
LARGEST_LOG = 30.0


def plain_columns(features: Features) -> np.ndarray:
    """Return the numeric and vector inputs, which need no target encoding, as [columns, rows]."""
    ranks = np.where(features.numbers[..., 2] > 0, np.float32(MISSING_RANK), features.numbers[..., 0])
    return np.concatenate([ranks.T, features.vectors.T])


def all_columns(plain: np.ndarray, encoded: np.ndarray) -> np.ndarray:
    """Append the target-encoded columns, of shape [groups, columns, rows], to the plain ones."""
    return np.concatenate([plain, *encoded], dtype=np.float32)


def predict(tensors: Tensors, features: Features, fits: Sequence[int]) -> np.ndarray:
    """Return the mean scores of the given fits."""
    plain, key_indices = plain_columns(features), target_encoding.find_key_indices(tensors, features)

    def scores(fit: int) -> np.ndarray:
        columns = all_columns(plain, target_encoding.encode_keys(tensors[f"{fit}/means"], key_indices))
        sums = Forest.from_tensors(tensors, f"{fit}/")(columns)
        return np.exp(sums.clip(max=LARGEST_LOG)) + tensors["log_from"] if "log_from" in tensors else sums

    return np.mean([scores(fit) for fit in fits], 0)


def delivered(tensors: Tensors, fits: Sequence[int]) -> tuple[Tensors, Sequence[int]]:
    """Return only the tensors that the given fits need, and the fits' unchanged indices."""
    kept = {"", *map(str, fits)}
    return {name: array for name, array in tensors.items() if name.rpartition("/")[0] in kept}, fits
