"""The step between a series' rows: finding it, counting times in it, and the seasons that it implies."""

from dataclasses import dataclass

import numpy as np

from paceline.config.forecast import UNITS, WEEKDAYS, parse_step
from paceline.errors import pluralize

HOUR, DAY, WEEK = 3_600, 86_400, 604_800
LONGEST_DAY = 288
"""A day of more steps than this is only the second season, after the hour."""


@dataclass(frozen=True)
class Step:
    """A step of `length` ticks. A tick is a second, a month, a working day or a unit of a plain number."""

    unit: str
    length: int

    @staticmethod
    def parse(text: str) -> "Step":
        return Step(*parse_step(text))

    def __str__(self) -> str:
        if self.skips_days:
            return "business day" if self.unit.split() == WEEKDAYS[:5] else self.unit
        fits = [
            (size, n) for n, (unit, size) in UNITS.items() if unit == self.unit and not self.length % size
        ]
        return pluralize(self.length // max(fits)[0], max(fits)[1]).replace(",", "")

    @property
    def skips_days(self) -> bool:
        return self.unit not in ("second", "month", "number")

    def to_ticks(self, times: np.ndarray) -> np.ndarray:
        """Return the tick that holds each time, which is in seconds since 1970 or is a plain number."""
        if self.unit == "month":
            return times.astype("M8[s]").astype("M8[M]").astype(np.int64)
        if self.skips_days:
            return np.busday_count(np.datetime64(0, "D"), (times // DAY).astype("M8[D]"), self.unit)
        return times

    def to_times(self, ticks: np.ndarray, delays: np.ndarray | int = 0) -> np.ndarray:
        """Return the time of each tick, `delays` seconds after its start, but no later than its last day."""
        if self.skips_days:
            days = np.busday_offset(np.datetime64(0, "D"), ticks, "forward", self.unit)
            return days.astype(np.int64) * DAY + delays
        if self.unit != "month":
            return ticks
        starts, ends = (m.astype("M8[M]").astype("M8[s]").astype(np.int64) for m in (ticks, ticks + 1))
        return np.minimum(starts + delays, ends - DAY + delays % DAY)

    def delays(self, times: np.ndarray) -> np.ndarray:
        """Return the seconds from the start of each time's tick. A month's last day counts as its 31st."""
        delays = times - self.to_times(ticks := self.to_ticks(times))
        is_end = (self.unit == "month") & (self.to_ticks(times + DAY) != ticks)
        return np.where(is_end, 30 * DAY + delays % DAY, delays)

    def calendar(self, ticks: np.ndarray) -> list[np.ndarray]:
        """Return the calendar features that vary at this step, such as the weekday and the month."""
        if self.unit in ("month", "number"):
            return [ticks % 12] if self.unit == "month" else []
        times = self.to_times(ticks)
        days = (times // DAY).astype("M8[D]")
        if self.unit == "second" and self.length < DAY:
            return [(times // DAY + 3) % 7, times % DAY]
        months = days.astype("M8[M]")
        date = 31 * (months.astype(np.int64) % 12) + (day := (days - months).astype(np.int64))
        return [date] if self.length >= WEEK else [date, date // 31, day, (times // DAY + 3) % 7]

    def phases(self, ticks: np.ndarray, season: int) -> np.ndarray:
        """Return how far through a season each tick is, as an angle. A year is longer than 52 weeks."""
        period = season * (365.25 / 364 if self.unit != "month" and not season % 52 else 1)
        return 2 * np.pi * (ticks // self.length % period) / period

    def seasons(self) -> list[int]:
        """Return the lengths in steps of the calendar's two shortest seasons."""
        if self.skips_days:
            return [days := len(self.unit.split()), 52 * days]
        periods = {"month": [12], "number": []}.get(self.unit, [DAY, WEEK, 52 * WEEK])
        periods = [HOUR, DAY] if self.unit == "second" and LONGEST_DAY * self.length < DAY else periods
        lengths = [period // self.length for period in periods if not period % self.length]
        return [length for length in lengths if 1 < length <= 20_000][:2]


def find_step(times: np.ndarray, series: np.ndarray, is_date: bool) -> Step | None:
    """Return the usual step between the times of a series, or None if no series has two.

    The rows must be in order of series and time.
    """
    is_pair = (np.diff(series) == 0) & (np.diff(times) > 0)
    if not is_pair.any():
        return None
    length = _usual_difference(differences := np.diff(times)[is_pair])
    if not is_date:
        return Step("number", length)
    is_weekly = np.mean(differences % WEEK == 0) > 0.95
    if np.quantile(differences, 0.02) >= 25 * DAY and not is_weekly:
        months = np.diff(Step("month", 1).to_ticks(times))[is_pair]
        return Step("month", _usual_difference(months.clip(1)))
    if length == DAY and np.ptp(times) >= 3 * WEEK:
        weekdays = np.unique((np.unique(times) // DAY + 3) % 7)
        if 1 < len(weekdays) < 7:
            return Step(" ".join(WEEKDAYS[day] for day in weekdays), 1)
    return Step("second", length)


def _usual_difference(differences: np.ndarray) -> int:
    """Return the commonest difference, or in sparse series a smaller one that divides nearly all of them."""
    lengths, counts = np.unique(differences, return_counts=True)
    for length in lengths[counts >= 0.2 * counts.max()][:20]:
        if counts[lengths % length == 0].sum() >= 0.9 * counts.sum():
            return int(length)
    return int(lengths[counts.argmax()])
