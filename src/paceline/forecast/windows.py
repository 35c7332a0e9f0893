"""The windows of history that the global members read, and the examples that they are fitted on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from paceline import seeds
from paceline.config.section import Section
from paceline.forecast.history import History, nanmean
from paceline.forecast.local import forecast_locally

LARGEST_FEATURE = 10.0
WINDOWS, WINDOW_CELLS = 40_000, 16_000_000
"""At an effort of 1 this many windows are drawn, or fewer if they would hold more than this many values."""
FEWEST_WINDOWS = 30


class FitSettings(Section):
    """What a global member needs to know beside its examples."""

    effort: float
    seed: int
    is_mean: bool


@dataclass(frozen=True)
class Examples:
    """Features with their targets, which are NaN where unknown, and a weight for each row."""

    features: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def choose_lags(history: History) -> tuple[int, np.ndarray]:
    """Return the number of recent lags that global members read, and all their lags in rising order."""
    season, longest = history.season, max(history.seasons, default=1)
    recent = 40 if season > 24 else max(16, season * (8 if longest > season else 4))
    # Beyond the recent past, they read what surrounded and followed this moment in earlier seasons.
    around = np.arange(-min(history.horizon, 200), min(season, 8))
    lags = [np.arange(1, recent + 1), *(n * length + around for length in history.seasons for n in (1, 2))]
    return recent, np.unique(np.concatenate(lags).clip(1))


class Windows:
    """The lags at some origins, newest first, less the recent level and over the window's own spread."""

    def __init__(self, history: History, series: np.ndarray, origins: np.ndarray) -> None:
        self.history, self.series, self.origins = history, series, origins
        (self.recent, lags), season = choose_lags(history), history.season
        values = history.at(series, origins[:, None] - lags, origins)
        self.level = nanmean(values[:, : season if 1 < season <= 24 else 4])[:, None]
        recent = values[:, : self.recent] - self.level
        self.spread = (nanmean(np.abs(recent)) + 0.1 * nanmean(np.abs(np.diff(recent))))[:, None]
        self.lags, self.zero = self.scaled(values), self.scaled(0 * self.level)

    def scaled(self, values: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return values of these windows' series, or of some `rows` of them, in the windows' units."""
        spread = np.where(self.spread[rows] > 0, self.spread[rows], np.inf)
        return ((values - self.level[rows]) / spread).clip(-1e6, 1e6).astype(np.float32)

    @cached_property
    def theta(self) -> np.ndarray:
        """The Theta forecast, which sums up a longer past than the lags do."""
        return self.scaled(forecast_locally("theta", self.history, self.series, self.origins))

    @cached_property
    def features(self) -> np.ndarray:
        """The lags and the Theta forecast, with 0 for what is missing."""
        lags = np.where(np.isnan(self.lags), 0, self.lags)
        return np.c_[lags, self.theta].clip(-LARGEST_FEATURE, LARGEST_FEATURE)


def draw_examples(history: History, settings: FitSettings) -> tuple[Windows, Examples] | None:
    """Return training windows with the steps that follow them, or None if the history has too few.

    Origins are drawn evenly over the series, and more often from the recent past.
    """
    random, season = seeds.generator(settings.seed, "origins"), history.season
    room = history.lengths - np.clip(history.lengths // 2, 1, np.clip(season, 3, 12))
    if room.clip(0).sum() < FEWEST_WINDOWS:
        return None
    most = WINDOW_CELLS // (len(choose_lags(history)[1]) + 2 * history.horizon)
    count = int(min(WINDOWS, most) * min(settings.effort, 3))
    series = random.choice(np.flatnonzero(room > 0), count)
    if len(room) > 5:
        room = room.clip(max=max(20 * history.horizon, 6 * max(history.seasons, default=1), 60))
    origins = history.lengths[series] - 1 - (room[series] * random.random(count) ** 1.5).astype(int)
    _, distinct, draws = np.unique(history.offsets[series] + origins, return_index=True, return_counts=True)
    windows = Windows(history, series[distinct], origins[distinct])
    spread = windows.spread[:, 0]
    if history.is_mean:  # A weight that depended on later values would bias the mean.
        costs = (spread / (spread + np.median(spread) + 1e-100)) ** 2
    else:  # This is what an error of one spread costs in MASE.
        unit = history.naive_errors(season if season <= 24 else 1)[windows.series]
        costs = spread / np.where(unit > 0, unit, np.inf)
    weights = draws * costs.clip(max=np.quantile(costs, 0.98)) + 1e-9
    targets = windows.scaled(history.unfilled.at(windows.series, history.ahead(windows.origins)))
    return windows, Examples(windows.features, targets, (weights / weights.mean()).astype(np.float32))


class GlobalMember:
    """A model that is fitted on the windows of all the series, and is stored as plain arrays."""

    name: str
    is_slow = False
    """The child process auditions only slow members of rows."""

    def examples(self, windows: Windows, drawn: Examples, settings: FitSettings) -> Examples:
        """Return what `fit` needs, from the drawn windows and their steps ahead."""
        return Examples(self.features(windows), drawn.targets, drawn.weights)

    def features(self, windows: Windows) -> np.ndarray:
        raise NotImplementedError

    def fit(self, examples: Examples, settings: FitSettings, context: object) -> dict[str, np.ndarray]:
        raise NotImplementedError

    def predict(self, tensors: dict[str, np.ndarray], windows: Windows) -> np.ndarray:
        """Return the forecast as [windows, horizon], in the windows' units."""
        raise NotImplementedError
