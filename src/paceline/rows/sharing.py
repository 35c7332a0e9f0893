"""Keeping the values of single rows out of a model's files, which are shared more widely than its data."""

import json
from dataclasses import replace

import numpy as np

from paceline.data.privacy import MIN_SHARED_ROWS
from paceline.rows.layout import Layout
from paceline.rows.typical import EARLIER_TYPICAL, TYPICAL, typical_row
from paceline.run.saved import Files

MISSING_NUMBER = (0.5, 0.0, 1.0)


def hashed_files(files: Files) -> Files:
    """Return a model's files with hashes for the values that an earlier version spelt out.

    The model predicts exactly as before.
    """
    layout = Layout.from_files(files)
    inputs = {name: [codec.hashed() for codec in codecs] for name, codecs in layout.inputs.items()}
    example = {TYPICAL: json.dumps(typical_row(files)).encode()} if EARLIER_TYPICAL in files else {}
    kept = {name: content for name, content in files.items() if name != EARLIER_TYPICAL}
    return kept | replace(layout, inputs=inputs).to_files() | example


def averaged_where_rare(chosen: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Return some rows of a sample of the numbers block, with no number that only a few of its rows have.

    Such a number becomes the mean of its neighbours in its column, or missing if it has too few. Both arrays
    are [rows, columns, 3], with a rank, a standard score and a missing flag.
    """
    chosen = chosen.copy()
    for column in range(chosen.shape[1]):
        present = sample[sample[:, column, 2] == 0, column]
        if len(present) < MIN_SHARED_ROWS:
            chosen[:, column] = MISSING_NUMBER
            continue
        # The rank and the score both rise with the number, and either may be level where the other is not.
        keys, wanted = (own[:, :2].sum(1, dtype=np.float64) for own in (present, chosen[:, column]))
        order = keys.argsort()
        first, stop = (keys.searchsorted(wanted, side, order) for side in ("left", "right"))
        starts = ((first + stop - MIN_SHARED_ROWS) // 2).clip(0, len(present) - MIN_SHARED_ROWS)
        means = present[order[starts[:, None] + np.arange(MIN_SHARED_ROWS)]].mean(1)
        is_rare = (stop - first < MIN_SHARED_ROWS) & (chosen[:, column, 2] == 0)
        chosen[is_rare, column] = means[is_rare]
    return chosen
