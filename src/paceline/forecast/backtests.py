"""Rolling backtests: their origins, and the ensemble's forecast from each, which sees no later value."""

from dataclasses import dataclass

import numpy as np

from paceline.errors import PacelineError, pluralize
from paceline.forecast.ensemble import Combination, Forecast, MemberForecasts, fit_combination
from paceline.forecast.history import History
from paceline.forecast.panel import Panel

CASES, MOST_BACKTESTS = 400, 26
"""Few series get more origins, to make about this many forecasts, up to a limit."""
MAX_STEPS = 4_000_000
"""Beyond this many forecast steps in all, only a sample of the series is backtested."""
DEFAULT_LEVEL = 0.9


def require_history(panel: Panel) -> None:
    """Refuse a horizon that no series is long enough to learn and to test."""
    lengths, horizon = panel.history.lengths, panel.history.horizon
    if (length := int(lengths[longest := int(lengths.argmax())])) < max(2 * horizon, 3):
        remedy = f"Give --horizon {length // 2} or less, or" if length > 2 else "Give"
        subject = panel.subject(longest) + ", the longest," * (len(lengths) > 1)
        raise PacelineError(
            f"{panel.name}: a horizon of {horizon:,} needs a history of at least {max(2 * horizon, 3):,} "
            f"steps, to learn from and to backtest on, but {subject} has {pluralize(length, 'step')} of "
            f"{panel.step}. {remedy} more history."
        )


def _room(history: History) -> float:
    """Return the steps by which the first origin may precede the last, leaving most data to learn from."""
    return float(np.median(history.lengths[history.lengths >= 2 * history.horizon])) / 4 - history.horizon


def count_backtests(history: History) -> int:
    wanted = np.clip(CASES // len(history.lengths), 3, MOST_BACKTESTS)
    return int(np.clip(_room(history) // max(history.horizon // 2, 1) + 1, 2, wanted))


@dataclass(frozen=True)
class Cases:
    """Some forecasts to score, each from one origin of one series."""

    series: np.ndarray
    origins: np.ndarray
    truth: np.ndarray
    scales: np.ndarray
    """The scale of MASE, from the values before the origin."""

    @staticmethod
    def at(history: History, origins: np.ndarray, stops: np.ndarray | None = None) -> "Cases":
        """Return a case for each series that has values both before its origin and in the horizon."""
        series, known = np.arange(len(origins)), history.before(origins)
        truth, scales = history.at(series, history.ahead(origins), stops), known.naive_errors(history.season)
        if (is_short := (known.lengths > 1) & (known.lengths <= history.season)).any():
            scales = np.where(is_short, known.naive_errors(1), scales)
        return Cases(series, origins, truth, scales).only((origins > 0) & ~np.isnan(truth).all(1))

    def only(self, cases: np.ndarray) -> "Cases":
        return Cases(*(array[cases] for array in vars(self).values()))


class Backtests:
    """Origins at the same dates in every series, half a horizon apart, or closer in a short history."""

    def __init__(self, history: History, count: int) -> None:
        self._history, horizon, step = history, history.horizon, history.step.length
        stride = max(1, int(np.clip(_room(history) / max(count - 1, 1), horizon // 4, horizon // 2)))
        ends = np.sort(history.end_ticks[history.lengths >= 2 * horizon])
        distances = horizon + stride * np.arange(count)[::-1]
        origins = -((history.first_ticks - ends[len(ends) // 2]) // step) - distances[:, None]
        self.cuts, every = origins[0], 1 + origins.size * horizon // MAX_STEPS
        """The global members and the inputs' effects are fitted on what precedes these positions."""
        parts = [Cases.at(history, positions) for positions in origins]
        parts = [part.only(part.series % every == 0) for part in parts]
        self.cases = Cases(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))
        self.distances = np.repeat(distances, [len(part.series) for part in parts])
        """The steps from each case's origin to the end of the usual series."""

    def combine(self, members: MemberForecasts, distance: int = 0) -> Combination:
        """Fit the weights and intervals on what was known some steps before the end."""
        history, cases = self._history, self.cases
        is_known = np.arange(history.horizon) < (self.distances - distance)[:, None]
        # The first steps of a series say little about the members' worth on its later ones.
        is_known &= (cases.origins >= min(2 * history.season, 24, np.median(cases.origins)))[:, None]
        truth = np.where(is_known, cases.truth, np.nan)
        return fit_combination(members, truth, cases.scales, history.is_mean)

    def replay(self, members: MemberForecasts) -> tuple[np.ndarray, Forecast]:
        """Return the cases of the later half of the origins, and the ensemble's forecast of them.

        Each origin has its own weights and intervals, from the errors that were known by then.
        """
        distances = np.unique(self.distances)[::-1]
        parts = [
            self.combine(members, distance).apply(members.only(self.distances == distance), DEFAULT_LEVEL)
            for distance in distances[len(distances) // 2 :]
        ]
        return np.flatnonzero(self.distances <= distances[len(distances) // 2]), Forecast.join(parts)
