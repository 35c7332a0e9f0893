"""Naive forecasts as baselines for a number in time: each series' last value, and last season's."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from paceline.errors import quote_all
from paceline.metrics import estimates
from paceline.rows.columns import roles
from paceline.rows.columns.preprocessor import WEIGHTS
from paceline.rows.data.prepared import PreparedRows
from paceline.run.record import HeadDetails

HOUR, DAY = 3_600, 86_400
SEASONS = {"a day": DAY, "a week": 7 * DAY, "a year": 365.25 * DAY}
SEASON_STEPS = (4, 7, 12, 24, 52)
"""These season lengths are tried where the time is a plain number, whose unit is unknown."""
HISTORY_ROWS = 500_000
"""Only this many of the latest rows are read, so that memory stays flat."""
SEARCHED_ROWS, MAX_CANDIDATES, MAX_ID_COLUMNS = 20_000, 12, 3
MIN_DISTINCT_SHARE = 0.95
"""This fraction of the rows must have a distinct series and time. Real panels repeat a few."""


@dataclass(frozen=True)
class _Observations:
    """The time, series hash and label of each of some rows."""

    times: np.ndarray
    series: np.ndarray
    labels: np.ndarray

    def only(self, rows: np.ndarray) -> "_Observations":
        return _Observations(self.times[rows], self.series[rows], self.labels[rows])

    def joined(self, other: "_Observations") -> "_Observations":
        return _Observations(*map(np.append, vars(self).values(), vars(other).values()))

    def latest(self, series: np.ndarray, before: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each series' mean label at its last time before a given one, and that time, or NaN."""
        if not len(self.times):
            return np.full(len(series), np.nan), np.full(len(series), np.nan)
        times, steps = np.unique(self.times, return_inverse=True)
        ids = np.unique(np.append(self.series, series), return_inverse=True)[1]
        known, wanted = ids[: len(steps)], ids[len(steps) :]
        keys, which = np.unique(known * len(times) + steps, return_inverse=True)
        at = keys.searchsorted(wanted * len(times) + times.searchsorted(before)) - 1
        is_found = (at >= 0) & (keys[at] // len(times) == wanted)
        means = np.bincount(which, self.labels) / np.bincount(which)
        return np.where(is_found, means[at], np.nan), np.where(is_found, times[keys[at] % len(times)], np.nan)


def add_naive_baselines(heads: dict[str, HeadDetails], prepared: PreparedRows, split: str) -> None:
    """Add naive forecasts to each regression head's details, and make the strongest its `baseline`.

    A forecast knows the labels that the model could know: those before the scored period, or, where an input
    holds the previous label, all those before its row.
    """
    time = prepared.config.data.time
    number_heads = [name for name in heads if prepared.preprocessor.heads[name].has_intervals]
    if not time or not number_heads:
        return
    splits = [prepared.splits[name] for name in ("train", "valid") if name in prepared.splits]
    past = np.unique(np.concatenate([earlier.rows for earlier in splits if earlier.table == "train"]))
    table, train_times = prepared.splits[split].table, _row_times(prepared, "train")
    past = past[~np.isnan(train_times[past])]
    past = np.sort(past[np.argsort(train_times[past], kind="stable")[-HISTORY_ROWS:]])
    id_columns, past_series = _find_series(prepared, past, train_times[past])
    times = train_times if table == "train" else _row_times(prepared, table)
    for name in number_heads:
        details, arrays, rows = heads[name], prepared.arrays(split), np.array(heads[name]["rows"])
        labels = np.asarray(prepared.arrays("train")[f"{name}/values"])[past]
        history = _Observations(train_times[past], past_series, labels)
        hashes = _hash_columns(prepared, table, id_columns, rows)
        series = sum(hashes.values(), np.zeros(len(rows), np.uint64))
        scored = _Observations(times[rows], series, np.asarray(arrays[f"{name}/values"])[rows])
        if _has_lag(np.asarray(arrays["numbers"])[rows] if "numbers" in arrays else None, scored):
            history = history.only(~np.isnan(labels))
            periods = [(np.arange(len(rows)), history if table == "train" else history.joined(scored))]
        else:
            fold_ids, past_fold_ids = prepared.parts(split, rows), prepared.parts("train", past)
            periods = []
            for fold_id in np.unique(fold_ids):
                is_known = ~np.isnan(labels) & ((past_fold_ids < fold_id) | (split == "test"))
                periods.append((fold_ids == fold_id, history.only(is_known)))
        weights = np.asarray(arrays[WEIGHTS])[rows] if WEIGHTS in arrays else np.ones(len(rows))
        is_date = prepared.dataset.profile.columns[time].is_date
        series_suffix = f" of each {quote_all(id_columns)}" * bool(id_columns)
        seasons = _candidate_seasons(history.times, is_date)
        baselines = _score_naive_forecasts(scored, periods, seasons, weights, series_suffix)
        baselines[details["trivial"]] = details["baseline"]
        details["baselines"] = dict(sorted(baselines.items(), key=lambda entry: entry[1]["rmse"]))
        details["trivial"], details["baseline"] = next(iter(details["baselines"].items()))
        if id_columns:
            details["series"] = id_columns
        if horizon := _suggest_horizon(train_times[past], past_series, is_date):
            details["horizon"] = horizon


def _suggest_horizon(times: np.ndarray, series: np.ndarray, is_date: bool) -> int:
    """Return a usual number of steps to forecast if the rows are series with a regular step, and else 0."""
    order = np.lexsort((times, series))
    gaps = np.diff(times[order])[series[order][1:] == series[order][:-1]]
    if not len(gaps) or gaps.min() <= 0:
        return 0
    step, length = np.median(gaps), len(times) // len(np.unique(series))
    is_monthly = is_date and step > 27 * DAY
    is_regular = np.abs(gaps / step - np.round(gaps / step)).max() < (0.12 if is_monthly else 1e-9)
    otherwise = 4 if is_monthly and step > 80 * DAY else 12
    usual = {HOUR: 24, DAY: 28, 7 * DAY: 13}.get(step if is_date else 0, otherwise)
    return min(usual, length // 4) * int(is_regular and length >= 12 and np.mean(gaps < 1.2 * step) > 0.6)


def _score_naive_forecasts(
    scored: _Observations,
    periods: list[tuple[np.ndarray, _Observations]],
    seasons: list[tuple[str, float, float]],
    weights: np.ndarray,
    series_suffix: str,
) -> dict[str, dict[str, float]]:
    """Return the metrics of the last-value forecast and of the best seasonal one.

    `periods` pairs some scored rows with the history that their forecasts may use.
    """
    last, seasonal = np.zeros(len(weights)), np.full((len(seasons), len(weights)), np.nan)
    for rows, history in periods:
        series, times = scored.series[rows], scored.times[rows]
        values, ends = history.latest(series, times)
        # A new series gets the mean of the others' last values.
        pooled = replace(history, series=0 * history.series).latest(0 * series, times)[0]
        mean = history.labels.mean() if len(history.labels) else 0.0
        last[rows] = np.where(np.isnan(values), np.nan_to_num(pooled, nan=mean), values)
        for forecast, (_, length, slack) in zip(seasonal, seasons, strict=True):
            wanted = times - length * np.ceil((times - ends - slack) / length).clip(1)
            values, found_times = history.latest(series, wanted + slack)
            forecast[rows] = np.where(found_times >= wanted - slack, values, np.nan)
    by_season = {
        f"last season's value{series_suffix} ({name} earlier)": _regression_metrics(
            scored.labels, np.where(np.isnan(forecast), last, forecast), weights
        )
        for forecast, (name, _, _) in zip(seasonal, seasons, strict=True)
        if np.isnan(forecast).mean() < 0.5
    }
    best = sorted(by_season.items(), key=lambda entry: entry[1]["rmse"])[:1]
    return {f"the last value{series_suffix}": _regression_metrics(scored.labels, last, weights), **dict(best)}


def _regression_metrics(labels: np.ndarray, forecast: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    return estimates.values_of(estimates.estimate_regression_metrics(labels, forecast, weights))


def _candidate_seasons(times: np.ndarray, is_date: bool) -> list[tuple[str, float, float]]:
    """Return each season's name, its length, and how far from its place an earlier row may lie."""
    if not len(gaps := np.diff(np.unique(times))):
        return []
    step = float(np.median(gaps))
    if not is_date:
        return [(f"{count} steps", count * step, step / 2) for count in SEASON_STEPS]
    lengths = SEASONS | ({"a year": 364 * DAY} if abs(step - 7 * DAY) <= HOUR else {})
    return [(name, length, step / 2) for name, length in lengths.items() if length > 1.5 * step]


def _has_lag(numbers: np.ndarray | None, scored: _Observations) -> bool:
    """Return whether some input is the series' previous label, up to a linear rescaling."""
    previous = scored.latest(scored.series, scored.times)[0]
    if numbers is None or (is_known := ~np.isnan(previous)).sum() < 10:
        return False
    standardized, previous = numbers[is_known, :, 1].astype(np.float64), previous[is_known]
    change = np.var(scored.labels[is_known] - previous)
    standardized, previous = standardized - standardized.mean(0), previous - previous.mean()
    explained = np.square(previous @ standardized / len(previous)) / (standardized.var(0) + 1e-30)
    return bool(previous.var() - explained.max() < 0.05 * min(change, previous.var()))


def _find_series(prepared: PreparedRows, rows: np.ndarray, times: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the columns that tell the rows of one time apart, and each row's hash of them."""
    config, profile = prepared.config, prepared.dataset.profile
    _, steps, sizes = np.unique(times, return_inverse=True, return_counts=True)
    group, zeros = [config.data.group] if config.data.group else [], np.zeros(len(rows), np.uint64)
    # A series recurs, so there are not many more of them than one time has rows.
    max_series = min(3 * sizes.max(initial=0), len(rows) // 2) * (len(sizes) < MIN_DISTINCT_SHARE * len(rows))
    candidates = [
        name
        for name, column in profile.columns.items()
        if name not in (*config.heads, config.data.time, config.data.weight, *group)
        and 1 < column.distinct <= max_series
        and (column.type != "number" or column.is_whole)
    ]
    candidates.sort(key=lambda name: abs(np.log(profile.columns[name].distinct / sizes.max())))
    hashes = _hash_columns(prepared, "train", group + candidates[:MAX_CANDIDATES], rows)

    latest, others = np.argsort(steps, kind="stable")[-SEARCHED_ROWS:], [n for n in hashes if n not in group]
    ids, fewest = group, max_series + 1
    for size in range(MAX_ID_COLUMNS + 1):
        for added in itertools.combinations(others, size):
            series = sum((hashes[name][latest] for name in (*group, *added)), zeros[latest])
            pairs, count = len(np.unique(series + steps[latest].astype(np.uint64))), len(np.unique(series))
            # A measure can tell rows apart too, but it makes more series of them than an id does.
            if count < fewest and pairs >= MIN_DISTINCT_SHARE * len(latest):
                ids, fewest = [*group, *added], count
        if fewest <= sizes.max(initial=0):
            break
    return ids, sum((hashes[name] for name in ids), zeros)


def _row_times(prepared: PreparedRows, table: str) -> np.ndarray:
    """Return each row's time, or NaN."""
    if (times := prepared.units[table].times) is None:
        return np.full(len(prepared.encoded[table].usable), np.nan)
    return np.where(np.isfinite(times), times, np.nan)


def _hash_columns(
    prepared: PreparedRows, table: str, names: list[str], rows: np.ndarray
) -> dict[str, np.ndarray]:
    """Return a hash of each column's cell in some rows, which are in order. Their sum stands for them all."""
    hashes = {name: np.zeros(len(rows), np.uint64) for name in names}
    for chunk in prepared.dataset.chunks(table) if names else ():
        at = slice(*rows.searchsorted([chunk.start, chunk.start + len(chunk.rows)]))
        for name in set(names) & set(chunk.names):
            salt = np.uint64(2 * list(prepared.dataset.profile.columns).index(name) + 1)
            chunk_hashes = roles.hash_groups(chunk.cells(name), chunk.start)
            hashes[name][at] = chunk_hashes[rows[at] - chunk.start] * salt
    return hashes
