"""The series of one target as flat arrays."""

from dataclasses import dataclass, replace

import numpy as np

from paceline.forecast.steps import Step


def nanmean(values: np.ndarray, axis: int = -1) -> np.ndarray:
    """Return the mean of the values that are not NaN, or 0 where there are none."""
    is_known = values == values
    return np.where(is_known, values, 0).sum(axis) / np.maximum(is_known.sum(axis, dtype=values.dtype), 1)


@dataclass(frozen=True)
class History:
    """Series laid end to end, each followed by room for a horizon. A position counts a series' own steps."""

    values: np.ndarray
    offsets: np.ndarray
    """The index in `values` and `inputs` of each series' first step."""
    lengths: np.ndarray
    """The number of steps of each series that may be read."""
    first_ticks: np.ndarray
    inputs: np.ndarray
    """The encoded known-ahead columns, as [steps, features]."""
    static: np.ndarray
    """The encoded constant columns, as [series, features]."""
    step: Step
    horizon: int
    seasons: list[int]
    is_mean: bool
    """Whether the mean is forecast, and not the median."""
    observed: np.ndarray | None = None
    """If the gaps in `values` have been filled, the values as they were."""

    @property
    def season(self) -> int:
        return min(self.seasons, default=1)

    @property
    def end_ticks(self) -> np.ndarray:
        """The tick of the step after each series' last."""
        return self.first_ticks + self.step.length * self.lengths

    @property
    def unfilled(self) -> "History":
        return self if self.observed is None else replace(self, values=self.observed, observed=None)

    def before(self, origins: np.ndarray) -> "History":
        """Return the history as it was known at a position of each series."""
        return replace(self, lengths=np.clip(origins, 0, self.lengths))

    def at(self, series: np.ndarray, positions: np.ndarray, stops: np.ndarray | None = None) -> np.ndarray:
        """Return values at [series, positions], with NaN before a series starts and from `stops` on."""
        stops = self.lengths[series] if stops is None else stops
        values = self.values.take(self.offsets[series, None] + positions, mode="clip")
        values[(positions < 0) | (positions >= stops[:, None])] = np.nan
        return values

    def past(self, series: np.ndarray, origins: np.ndarray, width: int) -> np.ndarray:
        """Return the `width` values before each origin, oldest first."""
        return self.at(series, origins[:, None] + np.arange(-width, 0), origins)

    def ahead(self, origins: np.ndarray) -> np.ndarray:
        """Return the positions that are forecast from each origin."""
        return origins[:, None] + np.arange(self.horizon)

    def inputs_at(self, series: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return the known-ahead features as [series, positions, features]."""
        return self.inputs[self.offsets[series, None] + positions.clip(0)]

    def ticks(self, series: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return self.first_ticks[series, None] + self.step.length * positions

    def naive_errors(self, lag: int) -> np.ndarray:
        """Return each series' mean absolute change over `lag` steps, which is the scale of MASE."""
        errors, width = np.zeros(len(self.lengths)), self.lengths.max() + 1
        for series in blocks(len(errors), width):
            values = self.past(series, self.lengths[series], self.lengths[series].max())
            errors[series] = nanmean(np.abs(values[:, lag:] - values[:, :-lag]))
        return errors

    def filled(self) -> "History":
        """Return the history with each gap filled from earlier values only, so that no backtest can leak."""
        values, is_known = self.values.copy(), ~np.isnan(self.values)
        latest = np.maximum.accumulate(np.where(is_known, np.arange(len(values)), 0))
        gaps = np.flatnonzero(~is_known)
        owners = self.offsets.searchsorted(gaps, "right") - 1
        is_inside = (gaps < (self.offsets + self.lengths)[owners]) & (latest[gaps] >= self.offsets[owners])
        gaps, owners, lags = gaps[is_inside], owners[is_inside], self.season * np.arange(1, 4)
        for block in blocks(len(gaps), 16):
            gap, series = gaps[block], owners[block]
            position, last = gap - self.offsets[series], latest[gap] - self.offsets[series]
            earlier = self.at(series, position[:, None] - lags)
            recent = self.past(series, last + 1, 3)
            changes = np.stack([recent - self.past(series, last + 1 - lag, 3) for lag in lags], 1)
            # The median of the last value and of two seasonal guesses suits smooth and noisy series alike.
            guesses = [earlier + changes[..., -1], earlier + nanmean(changes) + 0 * changes[..., -1]]
            seasonal = [recent[:, -1] + nanmean(guess - recent[:, -1:]) for guess in guesses]
            values[gap] = np.median([recent[:, -1], *seasonal], 0)
        return replace(self, values=values, observed=self.values)


def blocks(count: int, width: int, cells: int = 1 << 18) -> list[np.ndarray]:
    """Split `count` indices into blocks whose rows of `width` cells stay in the processor's cache."""
    size = max(1, cells // width)
    return [np.arange(start, min(count, start + size)) for start in range(0, count, size)]
