"""A linear time trend in a regression target. Models learn the residuals, since trees cannot extrapolate."""

from dataclasses import asdict, replace
from typing import Any, TypedDict

import numpy as np

from paceline.rows.columns.base import ColumnSample
from paceline.rows.columns.inputs.date import Dates
from paceline.rows.columns.inputs.number import Numbers
from paceline.rows.columns.row_chunk import Cells

PERIODS = 8
MIN_PERIOD_ROWS = 3
MIN_R2 = 0.9
"""The lowest R² of a line through the periods' means. A random walk or a season seldom reaches it."""
MAX_FITTED_SHARE = 0.75
"""The slope comes from the earliest rows, so that none of the latest, which validate, has a part in it."""
_CODECS = {codec.kind: codec for codec in (Numbers, Dates)}


class Trend(TypedDict):
    """A fitted linear trend, with the kind and fields of the codec that reads its time column."""

    column: str
    kind: str
    codec: dict[str, Any]
    slope: float
    """The change in the label's z-score for each standard deviation of time."""


def fit_trend(labels: np.ndarray, sample: ColumnSample) -> Trend | None:
    """Return the trend of standardised labels over `data.time`, if that is an input and it is linear."""
    data = sample.cells.reading.data
    codec = sample.inputs.get(data.time or "", [None])[0]
    if not data.time or codec is None or type(codec) not in _CODECS.values():
        return None
    trend: Trend = {"column": data.time, "kind": codec.kind, "codec": asdict(codec), "slope": 1.0}
    times, is_known = trend_of(trend, sample.neighbour(data.time).cells), ~np.isnan(labels)
    order = np.argsort(times[is_known], kind="stable")
    times, labels = times[is_known][order], labels[is_known][order]
    valid_share = data.valid if isinstance(data.valid, float) else 0.0
    share = min(MAX_FITTED_SHARE, 0.95 * (1 - valid_share) / (1 + (data.folds or 0)))
    fit_rows = int(times.searchsorted(times[int(share * len(times))])) if len(times) else 0
    if (
        fit_rows < PERIODS * MIN_PERIOD_ROWS
        or len(np.unique(times[:fit_rows])) < PERIODS
        or not np.ptp(labels[:fit_rows])
    ):
        return None
    slope, intercept = np.polyfit(times[:fit_rows], labels[:fit_rows], 1)
    centres, means = _average_by_period(times[:fit_rows], labels[:fit_rows], PERIODS)
    if np.mean(np.square(means - intercept - slope * centres)) > (1 - MIN_R2) * means.var():
        return None
    # Drop the line unless the later rows move by about as much as it predicts.
    later_centres, later_means = _average_by_period(times[fit_rows:], labels[fit_rows:], 3)
    actual, expected = later_means[-1] - means[-1], slope * (later_centres[-1] - centres[-1])
    return trend | {"slope": float(slope)} if abs(actual - expected) < abs(expected) / 2 else None


def trend_of(trend: Trend, times: Cells) -> np.ndarray:
    """Return the trend's value at each time. Like the time feature, it is constant beyond the horizon."""
    codec = _CODECS[trend["kind"]](**trend["codec"])
    encoded = codec.encode(replace(times, reading=times.reading.without_warnings()))
    return trend["slope"] * np.asarray(encoded["numbers"])[:, 0, 1].astype(np.float64)


def _average_by_period(times: np.ndarray, labels: np.ndarray, periods: int) -> np.ndarray:
    """Return the mean time and the mean label of each of `periods` equal runs of rows."""
    return np.array([part.mean(0) for part in np.array_split(np.c_[times, labels], periods)]).T
