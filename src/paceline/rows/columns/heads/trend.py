"""A straight trend in a number over time. The models learn what it leaves, since trees cannot extrapolate."""

from dataclasses import asdict, replace
from typing import Any, TypedDict

import numpy as np

from paceline.rows.columns.base import Observed
from paceline.rows.columns.inputs.date import Dates
from paceline.rows.columns.inputs.number import Numbers
from paceline.rows.columns.row_chunk import Cells

PERIODS = 8
MIN_PERIOD_ROWS = 3
MIN_R2 = 0.9
"""Of a line through the periods' means. A random walk or a season seldom comes so close to one."""
MAX_FITTED_SHARE = 0.75
"""The slope comes from the earliest rows, so that none of the latest, which validate, has a part in it."""
_CODECS = {codec.kind: codec for codec in (Numbers, Dates)}


class Trend(TypedDict):
    column: str
    kind: str
    codec: dict[str, Any]
    slope: float
    """In the labels' standard deviations, for each one of the time's."""


def fit_trend(labels: np.ndarray, seen: Observed) -> Trend | None:
    """Return the trend of standardised labels over `data.time`, if that is an input and it is straight."""
    data = seen.cells.reading.data
    codec = seen.inputs.get(data.time or "", [None])[0]
    if not data.time or codec is None or type(codec) not in _CODECS.values():
        return None
    trend: Trend = {"column": data.time, "kind": codec.kind, "codec": asdict(codec), "slope": 1.0}
    times, is_known = trend_of(trend, seen.neighbour(data.time).cells), ~np.isnan(labels)
    order = np.argsort(times[is_known], kind="stable")
    times, labels = times[is_known][order], labels[is_known][order]
    held_share = data.valid if isinstance(data.valid, float) else 0.0
    share = min(MAX_FITTED_SHARE, 0.95 * (1 - held_share) / (1 + (data.folds or 0)))
    cut = int(times.searchsorted(times[int(share * len(times))])) if len(times) else 0
    if cut < PERIODS * MIN_PERIOD_ROWS or len(np.unique(times[:cut])) < PERIODS or not np.ptp(labels[:cut]):
        return None
    slope, intercept = np.polyfit(times[:cut], labels[:cut], 1)
    centres, means = _period_means(times[:cut], labels[:cut], PERIODS)
    if np.mean(np.square(means - intercept - slope * centres)) > (1 - MIN_R2) * means.var():
        return None
    # As a model with no weight is dropped, so is a line that later rows follow less than they stay level.
    later_centres, later_means = _period_means(times[cut:], labels[cut:], 3)
    moved, expected = later_means[-1] - means[-1], slope * (later_centres[-1] - centres[-1])
    return trend | {"slope": float(slope)} if abs(moved - expected) < abs(expected) / 2 else None


def trend_of(trend: Trend, times: Cells) -> np.ndarray:
    """Return what the trend adds at each time. It is held beyond the horizon, as the time itself is."""
    codec = _CODECS[trend["kind"]](**trend["codec"])
    encoded = codec.encode(replace(times, reading=times.reading.aside()))
    return trend["slope"] * np.asarray(encoded["numbers"])[:, 0, 1].astype(np.float64)


def _period_means(times: np.ndarray, labels: np.ndarray, periods: int) -> np.ndarray:
    return np.array([part.mean(0) for part in np.array_split(np.c_[times, labels], periods)]).T
