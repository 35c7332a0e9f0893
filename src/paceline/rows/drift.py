"""How a forecast's errors grow with the distance from the last time that its model learnt from."""

from dataclasses import dataclass

import numpy as np

MIN_GROWTH = 0.5
"""The ensemble was chosen on the validation period, so a later one's errors tend to be larger."""
DRIFT_GROWTH = 3.0
"""Times the share of the variance that rows near in time have in common. Validation shows one draw of that
drift, so the next gets a margin. With these two, coverage is nominal on average, near and far, over random
walks, seasons, trends and backtests of real panels."""
PERIODS = 6


@dataclass(frozen=True)
class Drift:
    """Times are standard scores of the time column."""

    end: float
    """The last time that the delivered model learnt from."""
    horizon: float
    """How far ahead validation looked."""
    growth: float
    """The variance that so much time adds, as a multiple of validation's."""
    slope: float
    """The labels' trend, in expected errors."""

    @staticmethod
    def fit(
        errors: np.ndarray, times: np.ndarray, periods: int, learnt_times: np.ndarray, slope: float
    ) -> "Drift":
        """Fit it to signed, scaled errors at some times, which span `periods` folds."""
        blocks = np.array_split(errors[np.argsort(times, kind="stable")], min(PERIODS * periods, len(errors)))
        shared = np.mean([block.mean() ** 2 for block in blocks]) / (np.mean(errors**2) or 1)
        earlier = learnt_times[learnt_times < times.min()]
        horizon = (times.max() - (earlier.max() if len(earlier) else times.min())) / periods or 1.0
        # Rounded, since it is one row's time.
        end = np.ceil(100 * learnt_times.max() / horizon + 0.5) * horizon / 100
        return Drift(float(end), float(f"{horizon:.3g}"), float(MIN_GROWTH + DRIFT_GROWTH * shared), slope)

    def factors(self, times: np.ndarray) -> np.ndarray:
        """Return what multiplies each expected error. As in a random walk, its square grows linearly.

        An unknown time counts as the middle of the next period.
        """
        return np.sqrt(1 + self.growth * np.nan_to_num((times - self.end) / self.horizon, nan=0.5).clip(0))
