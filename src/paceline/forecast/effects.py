"""The effects of known-ahead columns, which are taken out of each series and put back into its forecast.

An effect multiplies the series plus an offset. Each series has its own coefficients, which are shrunk towards
those of all the series, so a new or short one still gets the usual effect.
"""

from dataclasses import replace

import numpy as np

from paceline.forecast.history import History, blocks, nanmean

STEPS = 800
"""The effects are estimated from this many of each series' latest steps."""
MAX_PRIOR_SERIES = 2_000
LARGEST_LOG = 5.0
NOISE_INFLATION = 2.0
"""Neighbouring differences are correlated, so they are worth about half as many independent ones."""


def _regress(history: History, series: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each series' offset, mean inputs, and normal equations in units of its noise."""
    lengths, season = history.lengths[series], history.season
    width = int(min(lengths.max(), max(STEPS, 3 * season))) + 2
    values = history.past(series, lengths, width)
    inputs = history.inputs_at(series, lengths[:, None] + np.arange(-width, 0)) + 0 * values[..., None]
    # With zeros or negative values the offset is large, which makes the effects nearly additive.
    zero_share, lowest = nanmean((values == 0) + 0 * values), np.fmin.reduce(values, 1, initial=0)
    offsets = nanmean(np.abs(values)) * (0.02 + 4 * zero_share) - 3 * lowest
    logs = np.log(values + offsets[:, None] + 1e-100)
    changes = np.diff(np.concatenate([logs[..., None], inputs], 2), axis=1)
    if 1 < season < width - 2:  # This leaves to the members whatever recurs in every season.
        has_seasons = (lengths > 1.5 * season + 2)[:, None, None]
        changes = changes[:, season:] - changes[:, :-season] * has_seasons
    is_known = ~np.isnan(changes[..., 0])
    changes = np.nan_to_num(changes) * is_known[..., None]
    products = changes.transpose(0, 2, 1) @ changes
    gram, moments, total = products[:, 1:, 1:], products[:, 1:, 0], products[:, 0, 0]
    fitted = np.linalg.solve(gram + 1e-3 * np.eye(inputs.shape[2]), moments[..., None])[..., 0]
    freedom = is_known.sum(1) - (np.diagonal(gram, 0, 1, 2) > 0).sum(1)
    # A few rows can be fitted exactly, which says nothing of their noise.
    residual = np.where(freedom > 3, (total - (fitted * moments).sum(1)).clip(0) / freedom.clip(1), 1.0)
    noise = NOISE_INFLATION * residual[:, None] + 1e-8
    return offsets, nanmean(inputs, 1), gram / noise[..., None], moments / noise


def _shrink(gram: np.ndarray, moments: np.ndarray, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the posterior means and variances of the coefficients, given their prior's."""
    covariance = np.linalg.inv(gram + np.diag(1 / prior[1]))
    return (covariance @ (moments + prior[0] / prior[1])[..., None])[..., 0], np.diagonal(covariance, 0, 1, 2)


def fit_prior(history: History) -> np.ndarray:
    """Return the mean and the variance over the series of each input's coefficient, by empirical Bayes."""
    width, series = history.inputs.shape[1], np.flatnonzero(history.lengths > 1)
    if not (width and len(series)):
        return np.array([np.zeros(width), np.full(width, 0.01)])
    series = series[:: 1 + len(series) // MAX_PRIOR_SERIES]
    parts = [_regress(history, series[block])[2:] for block in blocks(len(series), STEPS * width)]
    gram, moments = map(np.concatenate, zip(*parts, strict=True))
    # A unit prior on the mean keeps an input that never varies at no effect.
    prior = np.array([np.linalg.solve(gram.sum(0) + np.eye(width), moments.sum(0)), np.full(width, 0.01)])
    for _ in range(20):
        means, variances = _shrink(gram, moments, prior)
        prior = np.array([means.mean(0), means.var(0) + variances.mean(0) + 1e-8])
    return prior


class Effects:
    """Each series' coefficients, as estimated from the history that is `known`."""

    def __init__(self, known: History, prior: np.ndarray) -> None:
        count, width = len(known.lengths), known.inputs.shape[1]
        self._history, self._offsets = known, np.zeros(count)
        self._centres, self.coefficients = np.zeros((2, count, width))
        for series in blocks(count, STEPS * width) if width else ():
            self._offsets[series], self._centres[series], gram, moments = _regress(known, series)
            self.coefficients[series] = _shrink(gram, moments, prior)[0] * (self._offsets[series, None] > 0)

    def _factors(self, series: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Return the factors of inputs that are [series, steps, features]. An unknown one has no effect."""
        logs = np.nan_to_num(inputs - self._centres[series, None]) @ self.coefficients[series, :, None]
        return np.exp(logs[..., 0].clip(-LARGEST_LOG, LARGEST_LOG))

    def remove(self, history: History) -> History:
        """Return a history as it would have been with each series' inputs at their means."""
        if not (width := history.inputs.shape[1]):
            return history
        values = history.values.copy()
        for slots in blocks(len(values), width):
            series = history.offsets.searchsorted(slots, "right") - 1
            factors = self._factors(series, history.inputs[slots, None])[:, 0]
            values[slots] = (values[slots] + self._offsets[series]) / factors - self._offsets[series]
        return replace(history, values=values)

    def restore(self, forecasts: np.ndarray, series: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """Return forecasts, which are [..., series, horizon], with the effects of their steps' inputs."""
        factors = self._factors(series, self._history.inputs_at(series, self._history.ahead(origins)))
        return (forecasts + self._offsets[series, None]) * factors - self._offsets[series, None]
