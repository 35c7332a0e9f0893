"""How a forecast's errors depend on time: on the distance from the training rows, and on the season."""

from dataclasses import dataclass

import numpy as np

MARGIN = 0.3
"""This fraction is added to the variance: the ensemble and the errors' sizes were chosen on the validation
period, so a later one's errors tend to be larger."""
MIN_GROWTH, DRIFT_GROWTH = 0.3, 4.0
"""`DRIFT_GROWTH` multiplies the share of the variance that rows near in time have in common. Validation shows
only one draw of that drift. With these, 90% intervals cover 92% on average over random walks, seasons, trends
and backtests of real panels, and less than 85% in one period of ten."""
PERIODS = 6
SEASON_POINTS, SEASON_DAYS = 105, 4.4
"""The volatility is kept for so many places in the year, each smoothed over about so many days either way."""
LEVEL_TIMES = 13
"""The level at a time is the median of the labels' means at so many times around it."""


@dataclass(frozen=True)
class Drift:
    """A model of how forecast errors grow with the time since training. Times are standardized."""

    end: float
    """The last time that the final model trained on."""
    horizon: float
    """How far ahead validation looked."""
    growth: float
    """The variance that each `horizon` of time adds, as a multiple of validation's."""
    slope: float
    """The labels' trend, in expected errors."""

    @staticmethod
    def fit(
        errors: np.ndarray, times: np.ndarray, periods: int, train_times: np.ndarray, slope: float
    ) -> "Drift":
        """Fit the drift to signed, scaled errors at some times, which span `periods` folds."""
        blocks = np.array_split(errors[np.argsort(times, kind="stable")], min(PERIODS * periods, len(errors)))
        shared = np.mean([block.mean() ** 2 for block in blocks]) / (np.mean(errors**2) or 1)
        shared = max(0.0, shared - len(blocks) / len(errors))  # independent errors would give that much
        earlier = train_times[train_times < times.min()]
        horizon = (times.max() - (earlier.max() if len(earlier) else times.min())) / periods or 1.0
        # The end is rounded, since it would otherwise reveal one row's time.
        end = np.ceil(100 * train_times.max() / horizon + 0.5) * horizon / 100
        return Drift(float(end), float(f"{horizon:.3g}"), float(MIN_GROWTH + DRIFT_GROWTH * shared), slope)

    def factors(self, times: np.ndarray) -> np.ndarray:
        """Return what multiplies each expected error. As in a random walk, its square grows linearly.

        An unknown time counts as the middle of the next period.
        """
        return np.sqrt(
            1 + MARGIN + self.growth * np.nan_to_num((times - self.end) / self.horizon, nan=0.5).clip(0)
        )


def seasonal_volatility(times: np.ndarray, seasons: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return how far the labels stray from their level at each place in the year, as a log of a factor.

    Validation may hold Christmas and the next period not, or the reverse, and only earlier years tell which
    weeks are hard. `seasons` has each row's place in the year, from 0 to 1.
    """
    _, firsts, time_ids = np.unique(times, return_index=True, return_inverse=True)
    if len(firsts) < LEVEL_TIMES:
        return np.zeros(SEASON_POINTS)
    means = np.bincount(time_ids, labels) / np.bincount(time_ids)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(means, LEVEL_TIMES // 2, "reflect"), LEVEL_TIMES
    )
    deviations, days = np.abs(means - np.median(windows, 1)), np.rint(seasons[firsts] * 365).astype(np.int64)
    gaps = (np.linspace(0, 365, SEASON_POINTS)[:, None] - np.arange(366) + 182.5) % 365 - 182.5
    kernel = np.exp(-0.5 * np.square(gaps / SEASON_DAYS))
    sums, counts = (
        kernel @ np.bincount(days, added, 366) for added in (deviations / (deviations.mean() or 1), None)
    )
    # A place that few times fall near stays close to the usual, and a calm one keeps half of it.
    return np.log(0.5 + 0.5 * (sums + 0.3) / (counts + 0.3))
