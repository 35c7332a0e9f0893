"""The members that read only the series that they forecast: naive forecasts, ETS, Theta and MSTL.

Each takes a history, some series and an origin in each, and returns [series, horizon].
"""

import itertools

import numpy as np

from paceline.forecast.history import History, blocks, nanmean

ETS_GRID = [
    (alpha, beta, gamma, damping)
    for alpha, gamma in itertools.product((0.03, 0.1, 0.25, 0.45, 0.7, 0.95), (0, 0.15, 0.4))
    for beta, damping in [(0, 0), *itertools.product((0.05, 0.2), (0.8, 0.95))]
]
"""The smoothing of the level, the trend and the season, and the trend's damping."""
THETA_GRID = [(alpha, 0, 0, 0) for alpha in (0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1)]
MSTL_GRID = [(alpha, 0, gamma, 0) for alpha in (0.02, 0.1, 0.25, 0.5, 0.9) for gamma in (0, 0.15)]
SEASON_FADE, AVERAGED_STEPS, LONG_CYCLES = 0.75, 28, 5


def naive(history: History, series: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """Repeat the last value."""
    return np.repeat(history.past(series, origins, 1), history.horizon, 1)


def seasonal_naive(history: History, series: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """Repeat the last season, or the last value where the series is shorter."""
    last = history.past(series, origins, history.season)
    return np.where(np.isnan(last), last[:, -1:], last)[:, np.arange(history.horizon) % history.season]


def average(history: History, series: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """Repeat the median or the mean of the recent values, which suits a series that is mostly noise."""
    values = history.past(series, origins, max(AVERAGED_STEPS, 2 * history.horizon))
    middle = (~np.isnan(values)).sum(1, keepdims=True) // 2
    centres = nanmean(values)[:, None] if history.is_mean else np.take_along_axis(np.sort(values), middle, 1)
    return np.repeat(centres, history.horizon, 1)


def ets(history: History, series: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """Forecast by damped Holt-Winters, on a log scale with a drift where the series is well above zero."""
    parts = _Decomposition(history, series, origins)
    drift = parts.is_logged * _half_slope(parts.adjusted)
    return parts.restore(_smooth(parts.values, parts.effects, ETS_GRID, drift, history))


def theta(history: History, series: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """Forecast by the Theta method: exponential smoothing with half the trend, and a fixed season."""
    parts = _Decomposition(history, series, origins)
    adjusted = np.where(parts.is_logged, np.exp(parts.adjusted.clip(max=50)), parts.adjusted)
    forecast = _smooth(adjusted, 0 * parts.effects[:, :1], THETA_GRID, _half_slope(adjusted), history)
    forecast = np.where(parts.is_logged, np.log(forecast.clip(1e-9)), forecast)
    return parts.restore(forecast + parts.effects[:, np.arange(history.horizon) % history.season])


def mstl(history: History, series: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """Take out the longer of two seasons, forecast the rest by Holt-Winters, and put that season back."""
    short, long = history.season, max(history.seasons, default=1)
    cycles = int(np.clip(-(-origins.max() // long), 2, LONG_CYCLES))
    parts = _Decomposition(history, series, origins, cycles * long)
    # Too few years are known to lose half of one at each end, so the trend is held level there.
    trend = _centred_mean(parts.adjusted, long)
    first = (~np.isnan(trend)).argmax(1)[:, None]
    trend = np.take_along_axis(trend, np.arange(cycles * long).clip(first, -1 - long // 2 + cycles * long), 1)
    rest = parts.adjusted - np.where(np.isnan(trend), nanmean(parts.adjusted)[:, None], trend)
    slow = _centred_mean(rest, 2 * short)
    # A single step, such as a holiday, stands out from the noise only if it has recurred.
    effects = _phase_effects(rest - slow, long) * (origins[:, None] > 1.5 * long)
    effects += _phase_effects(slow, long)
    width = short * min(cycles * long // short, _cycles(short))
    values = (parts.values - np.tile(effects, cycles))[:, -width:]
    forecast = _smooth(values, parts.effects, MSTL_GRID, 0 * first, history)
    return parts.restore(forecast + effects[:, np.arange(history.horizon) % long])


class _Decomposition:
    """Recent values, scaled or logged, and the effect of each phase of the shorter season."""

    def __init__(self, history: History, series: np.ndarray, origins: np.ndarray, width: int = 0) -> None:
        season = history.season
        values = history.past(series, origins, width or _cycles(season) * season)
        self._mean = nanmean(values)[:, None]
        self._spread = nanmean(np.abs(values - self._mean))[:, None] + 1e-100
        self.is_logged = np.fmin.reduce(values, 1, keepdims=True) > 0.1 * np.abs(self._mean)
        ratios = np.where(self.is_logged, values, 1) / np.where(self.is_logged, self._mean, 1)
        self.values = np.where(self.is_logged, np.log(ratios), (values - self._mean) / self._spread)
        recent = self.values[:, -season * min(_cycles(season), values.shape[1] // season) :]
        self.effects = _phase_effects(recent - _centred_mean(recent, season), season)
        self.adjusted = self.values - self.effects[:, np.arange(-values.shape[1], 0) % season]

    def restore(self, forecast: np.ndarray) -> np.ndarray:
        """Return a forecast in the series' own units."""
        return self._mean + np.where(
            self.is_logged, self._mean * np.expm1(forecast.clip(max=50)), self._spread * forecast
        )


def _cycles(season: int) -> int:
    """Return how many of its latest seasons a series is fitted on."""
    return -(-max(60, min(10 * season, 400), 4 * season) // season)


def _phase_effects(detrended: np.ndarray, season: int) -> np.ndarray:
    """Return the mean at each phase of whole seasons, favouring the later ones and shrunk by its noise."""
    detrended = detrended.reshape(len(detrended), -1, season)
    is_known, fade = ~np.isnan(detrended), SEASON_FADE ** np.arange(detrended.shape[1])[::-1, None]
    effects = np.nansum(detrended * fade, 1) / ((is_known * fade).sum(1) + 1e-9)
    counts = is_known.sum(1)
    squares = np.nansum((detrended - effects[:, None]) ** 2, (1, 2))
    noise = squares / (counts - 1).clip(0).sum(1).clip(1) / counts.mean(1).clip(1)
    shrinkage = (1 - noise / (effects.var(1) + 1e-12)).clip(0, 1)
    return (effects - effects.mean(1, keepdims=True)) * shrinkage[:, None]


def _centred_mean(values: np.ndarray, width: int) -> np.ndarray:
    """Return the centred moving average over `width` steps, which is NaN where the window is not whole."""
    sums = np.pad(np.nancumsum(values, 1), ((0, 0), (1, 0)))
    means = (sums[:, width:] - sums[:, :-width]) / width + 0 * values[:, : values.shape[1] - width + 1]
    means = means if width % 2 else (means[:, 1:] + means[:, :-1]) / 2
    return np.pad(means, ((0, 0), (width // 2, width // 2)), constant_values=np.nan)


def _half_slope(values: np.ndarray) -> np.ndarray:
    """Return half of each row's least-squares slope, shrunk to nothing for a series of a few points."""
    times = np.arange(values.shape[1]) + 0 * values
    times -= nanmean(times)[:, None]
    return (nanmean(times * values) / (nanmean(times * times) + 4) / 2)[:, None]


def _smooth(
    values: np.ndarray, effects: np.ndarray, grid: list, drift: np.ndarray, history: History
) -> np.ndarray:
    """Run Holt-Winters for every series and grid point at once, and average the forecasts by likelihood."""
    alpha, beta, gamma, damping = np.array(grid, np.float32).T[:, :, None]
    is_known, period = ~np.isnan(values), effects.shape[1]
    # The level and the trend start from the first few values, without their season.
    first = (is_known.argmax(1)[:, None] + np.arange(10)).clip(max=values.shape[1])
    padded = np.pad(values, ((0, 0), (0, 1)), constant_values=np.nan)
    early = np.take_along_axis(padded, first, 1) - np.take_along_axis(effects, first % period, 1)
    drift, slope_gain, season_gain = drift.T.astype(np.float32), alpha * beta, gamma * (1 - alpha)
    slope = (beta > 0) * (nanmean(np.diff(early)).astype(np.float32) - drift)
    level, loss = nanmean(early[:, :3]).astype(np.float32) - 2 * (slope + drift), np.zeros_like(slope)
    seasonal = loss + effects.T[:, None].astype(np.float32)
    observed, masks = np.nan_to_num(values).T.astype(np.float32, "C"), is_known.T.astype(np.float32, "C")
    for t in np.flatnonzero(is_known.any(0)).tolist():
        slope *= 1 - (1 - damping) * masks[t]
        level += (slope + drift) * masks[t]
        error = (observed[t] - level - seasonal[t % period]) * masks[t]
        loss += error * error if history.is_mean else np.abs(error)
        level += alpha * error
        slope += slope_gain * error
        seasonal[t % period] += season_gain * error
    evidence = is_known.sum(1).clip(max=60) / (1 + history.is_mean)
    likelihood = -evidence * np.log(loss + 1e-9) - 2.2 * (beta > 0) - 5 * beta - (gamma > 0)
    weights, steps = np.exp(likelihood - likelihood.max(0)), np.arange(history.horizon)
    weights /= weights.sum(0)
    trend = np.cumsum(damping ** (steps + 1), 1).T @ (weights * slope) + drift * (steps[:, None] + 1)
    return ((weights * level).sum(0) + trend + (weights * seasonal).sum(1)[steps % period]).T


LOCAL_MEMBERS = {member.__name__: member for member in (naive, seasonal_naive, average, ets, theta, mstl)}


def forecast_locally(name: str, history: History, series: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """Run a local member on a block of series at a time, which keeps its state in the processor's cache."""
    parts = blocks(len(series), max(400, 4 * history.season, *history.seasons * (name == "mstl")))
    return np.concatenate([LOCAL_MEMBERS[name](history, series[part], origins[part]) for part in parts])
