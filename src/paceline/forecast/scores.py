"""Scoring forecasts beside the naive ones, and the data of their plots."""

from dataclasses import replace
from typing import Any

import numpy as np

from paceline.config.user_config import Values
from paceline.engine.records import without_nan
from paceline.forecast.backtests import Cases
from paceline.forecast.ensemble import Forecast
from paceline.forecast.history import History, nanmean
from paceline.forecast.local import forecast_locally
from paceline.forecast.panel import Panel, format_times
from paceline.metrics import Evaluation
from paceline.metrics.intervals import Estimate, Sampling, estimate_mean, estimate_ratio
from paceline.run.record import HeadDetails, Plot

WORST_SERIES, HORIZON_PARTS, MAX_SHOWN_STEPS = 10, 12, 200
FEW_SERIES = 5
"""With fewer series than this, the independent units are stretches of time."""


def _estimate(cases: Cases, forecast: Forecast) -> dict[str, Estimate]:
    """Return each metric that is defined. MASE leaves out a series whose history never changes."""
    errors, has_scale = forecast.values - cases.truth, cases.scales > 0
    counts, total = (~np.isnan(errors)).sum(1), np.nansum(np.abs(cases.truth), 1)
    absolute = np.nansum(np.abs(errors), 1)
    is_covered = (forecast.low <= cases.truth) & (cases.truth <= forecast.high)
    squared = estimate_ratio(np.nansum(errors**2, 1), counts)
    estimates = {
        "mase": estimate_mean(_scaled_errors(cases, forecast), 1.0 * (has_scale & (counts > 0))),
        "wape": estimate_ratio(absolute, total),
        "mae": estimate_ratio(absolute, counts),
        "rmse": Estimate(squared.value**0.5, squared.influence / (2 * squared.value**0.5 or 1)),
        "bias": estimate_ratio(np.nansum(errors, 1), total),
        "coverage": estimate_ratio(is_covered.sum(1), counts),
    }
    undefined = ["mase"] * (not has_scale.any()) + ["wape", "bias"] * (not total.any())
    return {
        name: replace(found, denominator_weights=())
        for name, found in estimates.items()
        if name not in undefined
    }


def _scaled_errors(cases: Cases, forecast: Forecast) -> np.ndarray:
    return nanmean(np.abs(forecast.values - cases.truth)) / np.where(cases.scales > 0, cases.scales, np.inf)


def measure(cases: Cases, forecast: Forecast | np.ndarray) -> Values:
    """Return the metrics, with None for those that are undefined. Plain values have no coverage."""
    if isinstance(forecast, np.ndarray):
        return measure(cases, Forecast(forecast, forecast, forecast)) | {"coverage": None}
    values = {name: estimate.value for name, estimate in _estimate(cases, forecast).items()}
    return without_nan(dict.fromkeys(("mase", "wape", "mae", "rmse", "bias", "coverage")) | values)


def evaluation_of(target: str, cases: Cases, forecast: Forecast | np.ndarray) -> Evaluation:
    rows = int((~np.isnan(cases.truth)).sum())
    scores = measure(cases, forecast) | {"rows": rows}
    return {"rows": rows, "series": len(np.unique(cases.series)), "heads": {target: scores}}


def analyse(panel: Panel, cases: Cases, forecast: Forecast) -> HeadDetails:
    """Return the intervals, the naive baselines, and the scores by horizon and of the worst series."""
    history = panel.history
    filled, scaled, has_scale = history.filled(), _scaled_errors(cases, forecast), cases.scales > 0
    names = {f"last season's value ({n} steps earlier)": "seasonal_naive" for n in history.seasons[:1]}
    naive = {
        description: forecast_locally(name, filled, cases.series, cases.origins)
        for description, name in (names | {"the last value": "naive"}).items()
    }
    baselines = {description: measure(cases, values) for description, values in naive.items()}
    strongest = min(baselines, key=lambda name: baselines[name]["mase"] or baselines[name]["mae"] or 0)
    series, units = np.unique(cases.series, return_inverse=True)
    ticks = history.ticks(cases.series, cases.origins[:, None])[:, 0]
    periods = ticks // (history.step.length * history.horizon)
    clusters = units if len(series) >= FEW_SERIES else np.unique(periods, return_inverse=True)[1]

    def score_part(rows: Any = slice(None), steps: Any = slice(None)) -> Values:
        part, cells = replace(cases, truth=cases.truth[:, steps]).only(rows), (rows, steps)
        baseline = measure(part, naive[strongest][cells])["mase"]
        return measure(part, forecast.only(cells)) | {"baseline": baseline}

    by_horizon = [
        {"first_step": int(steps[0]) + 1, "last_step": int(steps[-1]) + 1, **score_part(steps=steps)}
        for steps in np.array_split(np.arange(history.horizon), min(history.horizon, HORIZON_PARTS))
        if not np.isnan(cases.truth[:, steps]).all()
    ]
    by_series = np.bincount(units, scaled) / np.bincount(units)
    worst = [
        {"series": panel.label(series[unit]), "index": int(series[unit]), **score_part(units == unit)}
        for unit in np.argsort(-by_series, kind="stable")[: WORST_SERIES * (len(series) > 1)].tolist()
    ]
    # A case's id lets `compare` pair it with the same series, origin and horizon in another run.
    ids = (panel.hashes[cases.series] >> np.uint64(2)).astype(np.int64) + ticks * 2_003 + history.horizon
    return {
        "type": "forecast",
        "intervals": Sampling((clusters,)).intervals(_estimate(cases, forecast), {}),
        "baseline": {name: baselines[strongest][name] for name in ("mase", "wape", "mae", "rmse")},
        "trivial": strongest,
        "baselines": baselines,
        "by_horizon": by_horizon,
        "worst_series": worst,
        "rows": ids[has_scale].tolist(),
        "merits": (-scaled[has_scale]).round(6).tolist(),
        "compared": {"units": clusters[has_scale].tolist()},
    }


def plot_series(
    panel: Panel,
    filled: History,
    series: np.ndarray,
    forecast: Forecast,
    past: tuple[Cases, Forecast] | None = None,
) -> Plot:
    """Return the recent history, the backtests and the forecast of one series, or of the sum of several.

    The series must end together. `forecast` is that of every series, and `past` has the scored backtests.
    """
    horizon, lengths = filled.horizon, filled.lengths[series]
    shown = int(min(lengths.max(), max(40, 3 * horizon, 2 * filled.season), max(MAX_SHOWN_STEPS, horizon)))
    values = (panel.history if len(series) == 1 else filled).past(series, lengths, shown)
    future, low, high = (array[series].sum(0) for array in vars(forecast).values())
    backtests, ratios = {}, [1.0] * (past is None or len(series) == 1)
    if past:
        cases, earlier = past
        distances = np.where(np.isin(cases.series, series), filled.lengths[cases.series] - cases.origins, 0)
        for distance in np.unique(distances[distances > 0]).tolist():
            rows = distances == distance
            errors = np.nansum(earlier.values[rows] - cases.truth[rows], 0)
            ratios += (np.abs(errors) / ((earlier.high - earlier.values)[rows].sum(0) + 1e-100)).tolist()
            if distance <= shown and rows.sum() >= 0.9 * len(series):
                backtests[shown - distance] = earlier.values[rows].sum(0).tolist()
    # The errors of many series partly cancel, so their total gets the share of the band that backtests used.
    share = 1.0 if len(series) == 1 else min(1.0, float(np.quantile(ratios or [1.0], 0.9)))
    totals = values[0] if len(series) == 1 else np.nansum(values, 0)
    times = panel.times(series[:1], lengths[:1, None] + np.arange(-shown, horizon))
    return {
        "title": panel.label(series[0]) if len(series) == 1 else f"Total of {len(series):,} series",
        "times": format_times(times).to_pylist(),
        "history": [None if np.isnan(total) else total for total in totals.tolist()],
        "backtests": [*backtests.items()],
        "forecast": future.tolist(),
        "low": np.maximum(future - share * (high - future), low).tolist(),
        "high": (future + share * (high - future)).tolist(),
    }
