"""Keeps the values of single rows out of a model's files, which are shared more widely than its data."""

import numpy as np

from paceline.data.privacy import MIN_SHARED_ROWS

MISSING_NUMBER = (0.5, 0.0, 1.0)


def average_rare_values(chosen: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Return the `chosen` rows of `sample`, with each number that only a few rows have replaced.

    Such a number becomes the mean of the nearest values in its column, or missing if there are too few. Both
    arrays are [rows, columns, 3], with a rank, a z-score and a missing flag.
    """
    chosen = chosen.copy()
    for column in range(chosen.shape[1]):
        present = sample[sample[:, column, 2] == 0, column]
        if len(present) < MIN_SHARED_ROWS:
            chosen[:, column] = MISSING_NUMBER
            continue
        # The rank and the z-score both rise with the number, and either may be flat where the other is not.
        keys, chosen_keys = (array[:, :2].sum(1, dtype=np.float64) for array in (present, chosen[:, column]))
        order = keys.argsort()
        first, stop = (keys.searchsorted(chosen_keys, side, order) for side in ("left", "right"))
        starts = ((first + stop - MIN_SHARED_ROWS) // 2).clip(0, len(present) - MIN_SHARED_ROWS)
        means = present[order[starts[:, None] + np.arange(MIN_SHARED_ROWS)]].mean(1)
        is_rare = (stop - first < MIN_SHARED_ROWS) & (chosen[:, column, 2] == 0)
        chosen[is_rare, column] = means[is_rare]
    return chosen
