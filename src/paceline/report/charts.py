"""Compute the geometry of the plots that the page draws as SVG. A plotting library would load too slowly."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from paceline.errors import shorten
from paceline.report.figures import is_finite

WIDTH, HEIGHT = 340, 220
LEFT, RIGHT, TOP, BOTTOM = 62, 326, 10, 180
MAX_LINE_POINTS, MAX_TITLE_CHARACTERS = 300, 32

Point = tuple[float, float]
Range = tuple[float, float]


@dataclass(frozen=True)
class Series:
    points: Iterable[Sequence[Any]]
    mark: str = "line"
    """The mark is `line`, `dots`, `bars`, `band` for an outline to fill, or `guide`: a reference line that
    the axes do not stretch to fit."""
    name: str = ""
    colour: int = 0


@dataclass(frozen=True)
class Chart:
    title: str
    x_title: str
    y_title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    paths: list[tuple[str, str]]
    """Each entry holds the CSS classes and the data of one SVG path."""
    legend: list[tuple[str, str]]
    note: str


@dataclass(frozen=True)
class _Axis:
    """An axis maps values from `low` to `high` onto the pixels from `start` to `end`."""

    low: float
    high: float
    start: int
    end: int

    def to_pixel(self, value: float) -> float:
        fraction = min(1.0, max(0.0, (value - self.low) / (self.high - self.low)))
        return round(self.start + fraction * (self.end - self.start), 1)

    def ticks(self, as_percent: bool) -> list[tuple[float, str]]:
        """Return the pixel position and label of each tick, at round values."""
        rough_step = (self.high - self.low) / 5.5
        unit = 10.0 ** math.floor(math.log10(rough_step))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough_step)
        first, last = math.ceil(self.low / step), math.floor(self.high / step + 1e-9)
        values = (n * step for n in range(first, last + 1))
        return [(self.to_pixel(value), _format_tick(value, as_percent)) for value in values]


def chart(
    title: str,
    x_title: str,
    y_title: str,
    series: Sequence[Series],
    *,
    x_range: Range | None = None,
    y_range: Range | None = None,
    shares: str = "",
    note: str = "",
    x_names: Sequence[str] = (),
) -> Chart | None:
    """Lay out `series` as a chart, or return None if no point is finite.

    `shares` names the axes that show percentages, such as "xy". `x_names` label the whole values of x.
    """
    drawn = []
    for one_series in series:
        if points := [(x, y) for x, y in one_series.points if is_finite(x) and is_finite(y)]:
            drawn.append((one_series, points))
    data = [point for one_series, points in drawn if one_series.mark != "guide" for point in points]
    if not data:
        return None
    x = _Axis(*(x_range or span([p[0] for p in data], 0.02)), LEFT, RIGHT)
    y = _Axis(*(y_range or span([p[1] for p in data])), BOTTOM, TOP)
    paths, legend = [], []
    for one_series, points in drawn:
        shown = _downsample(points) if one_series.mark == "line" else points
        pixels = [(x.to_pixel(a), y.to_pixel(b)) for a, b in shown]
        for mark, path in _build_paths(one_series.mark, pixels, 1 if x_names else 20):
            paths.append((f"{mark} c{one_series.colour}", path))
        legend += [(f"{one_series.mark} c{one_series.colour}", one_series.name)] if one_series.name else []
    named = [(x.to_pixel(i), x_names[i]) for part in (1, 4, 7) if x_names for i in [part * len(x_names) // 8]]
    x_title, y_title = (shorten(text, MAX_TITLE_CHARACTERS) for text in (x_title, y_title))
    ticks = list(dict.fromkeys(named)) or x.ticks("x" in shares), y.ticks("y" in shares)
    return Chart(title, x_title, y_title, *ticks, paths, legend, note)


def span(values: Iterable[Any], margin: float = 0.06) -> Range:
    """Return an axis range that covers the finite values, padded by the fraction `margin`."""
    finite = [value for value in values if is_finite(value)] or [0.0]
    low, high = min(finite), max(finite)
    if high - low <= 1e-6 * max(abs(low), abs(high), 1e-100):
        padding = abs(low) / 10 if abs(low) > 1e-100 else 1.0
        return low - padding, high + padding
    return low - margin * (high - low), high + margin * (high - low)


def _build_paths(mark: str, points: list[Point], max_knots: int) -> list[tuple[str, str]]:
    """Return the CSS class and SVG path data of each element that draws the points as `mark`."""
    if mark == "bars":
        half = round(0.45 * (RIGHT - LEFT) / max(len(points) + 1, 10), 1)
        return [(mark, "".join(f"M{x - half:.1f},{BOTTOM}V{y}h{2 * half}V{BOTTOM}z" for x, y in points))]
    dots = "".join(f"M{x},{y}h0" for x, y in points)
    if mark == "dots":
        return [(mark, dots)]
    line = [(mark, "M" + "L".join(f"{x},{y}" for x, y in points))]
    return [*line, ("knots", dots)] if mark == "line" and len(points) <= max_knots else line


def _downsample(points: list[Point]) -> list[Point]:
    """Average neighbouring points, so that a long run does not make a large page."""
    size = math.ceil(len(points) / MAX_LINE_POINTS)
    groups = (points[start : start + size] for start in range(0, len(points), size))
    return [(sum(x for x, _ in g) / len(g), sum(y for _, y in g) / len(g)) for g in groups]


def _format_tick(value: float, as_percent: bool) -> str:
    """Format a tick's value, with a suffix of k, M or G if it is large."""
    if as_percent:
        return f"{100 * value:.6g}%"
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e4, "k")):
        if size <= abs(value) < 1e12:
            return f"{value / (1e3 if suffix == 'k' else size):.6g}{suffix}"
    return f"{value:.6g}"
