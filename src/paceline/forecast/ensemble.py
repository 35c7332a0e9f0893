"""Running the members at some origins, and combining them into a forecast with an interval."""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from paceline.forecast import trees
from paceline.forecast.dense import LinearForecaster, NetworkForecaster
from paceline.forecast.effects import Effects
from paceline.forecast.history import History, blocks, nanmean
from paceline.forecast.local import LOCAL_MEMBERS, forecast_locally
from paceline.forecast.windows import Windows
from paceline.rows.columns.features import Tensors

GLOBAL_MEMBERS = {member.name: member for member in (trees.MEMBER, LinearForecaster(), NetworkForecaster())}
_SIMPLE_MEMBERS = ("naive", "seasonal_naive", "average")
"""These get weight only where backtests speak for them."""
PRIOR_CASES = 4
"""Even weights for the other members count as this many backtests, which steadies a file of one series."""
FAR_WORSE = 3
"""A member with over this many times the best one's error loses its even weight."""
PICKS, GREEDY_SHARE, SHARPNESS, MIN_WEIGHT = 20, 0.7, 10, 0.03
MAX_FITTED_ERRORS = 100_000
LEVELS = np.linspace(0, 1, 201)
_LAPLACE = -np.log1p(-LEVELS.clip(max=0.999))
_PRIOR_WIDTH, _PRIOR_ERRORS = [-0.5, 0.4, 0.0, 0.0, 0.0, 0.0], 10
_LOWEST_COEFFICIENTS = [-np.inf, 0.02, -np.inf, -np.inf, 0.0, 0.0]
"""With these, an interval narrows along the horizon only where the forecast itself falls."""


@dataclass(frozen=True)
class MemberForecasts:
    """What each member forecasts for some cases, each of which is a series and an origin."""

    names: list[str]
    values: np.ndarray
    """The forecasts, as [members, cases, horizon]."""
    volatility: np.ndarray
    """The recent mean change over a step and over a season, as [cases, 2]."""
    floors: np.ndarray
    """Zero for a series that has never been negative, and otherwise minus infinity, as [cases, 1]."""

    def only(self, cases: np.ndarray) -> "MemberForecasts":
        return MemberForecasts(self.names, self.values[:, cases], self.volatility[cases], self.floors[cases])


class Forecaster:
    """Runs members on a history, with its gaps filled and its inputs' effects as estimated before `cuts`."""

    def __init__(self, history: History, cuts: np.ndarray, prior: np.ndarray) -> None:
        self._effects = Effects(history.before(cuts), prior)
        self.history = self._effects.remove(history).filled()
        self.seconds = defaultdict[str, float](float)
        negative = np.append(np.flatnonzero(history.values < 0), len(history.values))
        self._first_negative = negative[negative.searchsorted(history.offsets)] - history.offsets

    def run(self, members: dict[str, Tensors], series: np.ndarray, origins: np.ndarray) -> MemberForecasts:
        """Return the forecasts of the members, which are given with their fitted tensors."""
        history, season = self.history, self.history.season
        values = np.empty((len(members), len(series), history.horizon))
        volatility = np.empty((len(series), 2))
        for block in blocks(len(series), 64 + history.horizon + season):
            cases = series[block], origins[block]
            windows = Windows(history, *cases)
            for forecast, (name, tensors) in zip(values, members.items(), strict=True):
                started = time.perf_counter()
                if name in LOCAL_MEMBERS:
                    forecast[block] = forecast_locally(name, history, *cases)
                else:
                    scaled = GLOBAL_MEMBERS[name].predict(tensors, windows)
                    forecast[block] = windows.level + windows.spread * scaled
                self.seconds[name] += time.perf_counter() - started
            values[:, block] = self._effects.restore(values[:, block], *cases)
            past = history.past(*cases, 2 * max(season, history.horizon, 6) + season)
            changes = [nanmean(np.abs(past[:, lag:] - past[:, :-lag])) for lag in (1, season)]
            # A few points say little about the noise, so a share of the level stands in for it.
            guess = 0.3 * np.abs(windows.level) / cases[1][:, None] ** 2 * (cases[1][:, None] < 12)
            volatility[block] = np.c_[changes[0], np.where(cases[1] > season, changes[1], changes[0])] + guess
        floors = np.where(self._first_negative[series] < origins, -np.inf, 0)[:, None]
        return MemberForecasts(list(members), np.maximum(values, floors, out=values), volatility, floors)


@dataclass(frozen=True)
class Forecast:
    """The forecasts of some cases with their intervals, each as [cases, horizon]."""

    values: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def only(self, index: Any) -> "Forecast":
        return Forecast(self.values[index], self.low[index], self.high[index])

    @staticmethod
    def join(parts: list["Forecast"]) -> "Forecast":
        return Forecast(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


@dataclass(frozen=True)
class Combination:
    """The members' weights, and a log-linear model of the size of the ensemble's errors."""

    weights: dict[str, float]
    width: list[float] = field(default_factory=_PRIOR_WIDTH.copy)
    quantiles: list[float] = field(default_factory=_LAPLACE.tolist)
    """The errors over their modelled size, at each of `LEVELS`."""

    def apply(self, members: MemberForecasts, level: float) -> Forecast:
        values, features, unit = self._describe(members)
        widths = np.interp(level, LEVELS, self.quantiles) * unit * np.exp(features @ self.width)
        return Forecast(values, np.maximum(values - widths, members.floors), values + widths)

    def _describe(self, members: MemberForecasts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the forecasts, the signs of a large error, and the unit of the errors.

        The signs are a distant step, a restless past, members that disagree, and a high forecast.
        """
        weights = np.array([self.weights.get(name, 0.0) for name in members.names])
        values, unit = np.tensordot(weights, members.values, 1), members.volatility.mean(1, keepdims=True)
        disagreement = np.maximum.accumulate(np.tensordot(weights, np.abs(members.values - values), 1), 1)
        sizes = [members.volatility[:, :1], members.volatility[:, 1:], disagreement, np.abs(values)]
        ratios = [np.log((size / (unit + 1e-100)).clip(max=1e4) + 0.05) for size in sizes]
        features = np.broadcast_arrays(1.0, np.log1p(np.arange(values.shape[1])), *ratios)
        return values, np.stack(features, -1), unit


def fit_combination(
    members: MemberForecasts, truth: np.ndarray, scales: np.ndarray, is_mean: bool
) -> Combination:
    """Fit the weights and the intervals to the true values that are not NaN. `scales` are those of MASE."""
    cases = np.flatnonzero((scales > 0) & ~np.isnan(truth).all(1))
    favoured = [name for name in members.names if name not in _SIMPLE_MEMBERS] or members.names
    if not len(cases):
        return Combination(dict.fromkeys(favoured, 1 / len(favoured)))
    cases = cases[:: 1 + len(cases) * truth.shape[1] // MAX_FITTED_ERRORS]
    members, truth, is_known = members.only(cases), truth[cases], ~np.isnan(truth[cases])
    shares, merits = _fit_weights(((members.values - truth) / scales[cases, None])[:, is_known], is_mean)
    prior = np.isin(members.names, favoured) * (FAR_WORSE * merits).clip(max=1) ** 2
    shares = len(cases) * shares + PRIOR_CASES * prior / prior.sum()
    shares[shares < MIN_WEIGHT * shares.sum()] = 0
    shares /= shares.sum()
    weights = {name: share for name, share in zip(members.names, shares.tolist(), strict=True) if share}
    values, features, unit = Combination(weights)._describe(members)
    is_known &= unit > 0
    errors, features = (np.abs(values - truth) / (unit + 1e-100))[is_known], features[is_known]
    # Fisher scoring of a Laplace likelihood, with a pull to the prior that matters only for few errors.
    width = np.array(_PRIOR_WIDTH)
    curvature = features.T @ features + _PRIOR_ERRORS * np.eye(len(width))
    for _ in range(12):
        gradient = features.T @ ((errors / np.exp(features @ width)).clip(max=6) - 1)
        gradient -= _PRIOR_ERRORS * (width - _PRIOR_WIDTH)
        free = (width > _LOWEST_COEFFICIENTS) | (gradient > 0)
        width[free] += np.linalg.solve(curvature[free][:, free], gradient[free]).clip(-1, 1)
        width = np.maximum(width, _LOWEST_COEFFICIENTS)
    ratios = np.append(errors / np.exp(features @ width), _LAPLACE[10 :: len(LEVELS) // _PRIOR_ERRORS])
    # The weights were fitted to these errors, so a few cases understate the later ones.
    return Combination(weights, width.tolist(), ((1 + 1 / len(cases)) * np.quantile(ratios, LEVELS)).tolist())


def _fit_weights(errors: np.ndarray, is_mean: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return weights by greedy ensemble selection, and the best member's error over each one's own.

    The weights are pulled towards those merits.
    """

    def loss(errors: np.ndarray) -> np.ndarray:
        return np.sqrt(np.square(errors).mean(1)) if is_mean else np.abs(errors).mean(1)

    picks, total = np.zeros(len(errors)), np.zeros(errors.shape[1])
    for _ in range(PICKS):
        picks[best := loss(errors + total).argmin()] += 1
        total += errors[best]
    alone = loss(errors) + 1e-12
    merits = alone.min() / alone
    sharpened = merits**SHARPNESS
    return GREEDY_SHARE * picks / PICKS + (1 - GREEDY_SHARE) * sharpened / sharpened.sum(), merits
