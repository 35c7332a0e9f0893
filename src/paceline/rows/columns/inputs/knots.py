"""The knots of a number's quantile transform. None is a value that only a few rows have."""

import math

import numpy as np

from paceline.data.privacy import MIN_SHARED_ROWS

MAX_KNOTS = 256


def fit_knots(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return rising knots that span the values, and the rank of each from 0 to 1.

    A knot is a value that many rows share, the mean of a run of rarer ones, or a rounded end of the range.
    """
    distinct, counts = np.unique(values if len(values) else [0.0], return_counts=True)
    # Weighting by the root of the count keeps a very common value from taking most of the range.
    weights = np.sqrt(counts)
    ranks = np.cumsum(weights) - weights / 2
    ranks = (ranks - ranks[0]) / ((ranks[-1] - ranks[0]) or 1)
    is_rare = (counts < MIN_SHARED_ROWS) & (distinct != 0)
    if not is_rare.any() or set(distinct[:3].tolist()) <= {0, 1}:
        knots = distinct
    else:
        low, high = rounded_range(distinct[0], distinct[-1], strictly=True)
        ends = [low if is_rare[0] else distinct[0], high if is_rare[-1] else distinct[-1]]
        means = _average_runs(np.repeat(distinct[is_rare], counts[is_rare]), distinct)
        knots = np.unique(np.concatenate([ends, distinct[~is_rare], means]))
    knot_ranks = np.interp(knots, distinct, ranks)
    if len(knots) <= MAX_KNOTS:
        return knots, knot_ranks
    kept = np.unique(knot_ranks.searchsorted(np.linspace(0, 1, MAX_KNOTS)).clip(max=len(knots) - 1))
    return knots[kept], knot_ranks[kept]


def rounded_range(low: float, high: float, strictly: bool = False) -> tuple[float, float]:
    """Return the range with its ends rounded outwards, to between a twentieth and a half of its width.

    With `strictly`, an end that is round already moves too.
    """
    digits = -math.floor(math.log10((high - low) / 2 or abs(high) or 1))
    step, margin = 10.0**-digits, 1e-6 if strictly else -1e-6
    ends = math.floor(low / step - margin) * step, math.ceil(high / step + margin) * step
    return round(ends[0], digits), round(ends[1], digits)


def _average_runs(rare: np.ndarray, distinct: np.ndarray) -> np.ndarray:
    """Return the means of equal runs of sorted values, moved off any value that they happen to equal."""
    runs = min(len(rare) // MIN_SHARED_ROWS, 4 * MAX_KNOTS)
    if not runs:
        return np.empty(0)
    edges = np.linspace(0, len(rare), runs + 1).astype(np.int64)
    means = np.add.reduceat(rare, edges[:-1]) / np.diff(edges)
    above = distinct.searchsorted(means).clip(1, len(distinct) - 1)
    share = (means - distinct[above - 1]) / (distinct[above] - distinct[above - 1])
    return distinct[above - 1] + share.clip(0.25, 0.75) * (distinct[above] - distinct[above - 1])
