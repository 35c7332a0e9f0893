"""The global member of boosted trees, with a row for each window and step. NumPy alone runs it."""

import importlib

import numpy as np

from paceline import seeds
from paceline.forecast.history import History, blocks, nanmean
from paceline.forecast.windows import Examples, FitSettings, GlobalMember, Windows
from paceline.rows.columns.features import Tensors
from paceline.rows.models.tree_arrays import Forest

ROWS, ROUNDS = 70_000, 160
MISSING = -99.0
"""This stands for NaN, as stored trees have no branch for it."""
_PARAMETERS = {
    "num_leaves": 31,
    "min_data_in_leaf": 40,
    "feature_fraction": 0.35,
    "max_bin": 127,
    "alpha": 0.15,
    "use_missing": False,
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,
    "verbosity": -1,
}


class TreesForecaster(GlobalMember):
    """Trees that learn the distance from an anchor: today's level, plus what followed in earlier seasons."""

    name = "trees"

    def examples(self, windows: Windows, drawn: Examples, settings: FitSettings) -> Examples:
        known = np.flatnonzero(~np.isnan(drawn.targets))
        count = min(len(known), int(ROWS * settings.effort**0.5))
        cells = np.sort(seeds.generator(settings.seed, "steps").choice(known, count, replace=False))
        rows, steps = np.divmod(cells, windows.history.horizon)
        features, anchors = _build_rows(windows, rows, steps)
        return Examples(features, drawn.targets[rows, steps] - anchors, drawn.weights[rows])

    def import_libraries(self) -> None:
        importlib.import_module("paceline.rows.models.boosting")

    def fit(self, examples: Examples, settings: FitSettings, context: object) -> Tensors:
        """Fit with LightGBM. Huber's loss finds the median as well as its absolute error does, and sooner."""
        from paceline.rows.models.boosting import lightgbm, to_forest

        rounds = max(20, int(ROUNDS * settings.effort**0.5))
        objective, total_rate = ("l2", 5) if settings.is_mean else ("huber", 70)
        parameters = _PARAMETERS | {"objective": objective, "learning_rate": min(0.6, total_rate / rounds)}
        data = lightgbm.Dataset(examples.features, examples.targets, weight=examples.weights)
        booster = lightgbm.train(parameters | {"seed": settings.seed % 2**31}, data, rounds)
        return to_forest([booster], examples.features.shape[1], rounds).to_tensors()

    def predict(self, tensors: Tensors, windows: Windows) -> np.ndarray:
        forest, horizon, parts = Forest.from_tensors(tensors), windows.history.horizon, []
        for cells in blocks(len(windows.series) * horizon, 16):
            features, anchors = _build_rows(windows, *np.divmod(cells, horizon))
            parts.append(forest(np.ascontiguousarray(features.T))[:, 0] + anchors)
        return np.concatenate(parts).reshape(-1, horizon)


def _build_rows(windows: Windows, rows: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the features and the anchor of each pair of a window and a step. `rows` are in order."""
    history, season, longest = windows.history, windows.history.season, max([1, *windows.history.seasons])
    series, origins = windows.series[rows], windows.origins[rows]
    target = (origins + steps)[:, None]

    def value(positions: np.ndarray, source: History = history) -> np.ndarray:
        return windows.scaled(source.at(series, positions, origins), rows)

    def same_phase(period: int, count: int) -> np.ndarray:
        """Return the distances back to the latest known steps that have the target's phase."""
        return (steps[:, None] // period + np.arange(1, count + 1)) * period

    distances = np.hstack([same_phase(period, 3) for period in history.seasons or [1]])
    past = value(target - distances)
    levels_then = np.mean([value(origins[:, None] - distances - lag) for lag in (1, 2, 3)], 0)
    used, local_rows = slice(rows[0], rows[-1] + 1), rows - rows[0]
    recent, zero = windows.lags[used, : windows.recent], windows.zero[used]
    means = np.stack([nanmean(recent[:, :n]) for n in (3, 6, season, 2 * season, None)], 1)[local_rows]
    moved = means[:, :1] + past - levels_then
    anchors = np.where(np.isnan(moved[:, 0]), means[:, 0], nanmean(moved[:, :3]))
    guesses = [past, moved, means, windows.lags[rows, :4], windows.theta[rows, steps], 0 * steps]
    guesses += [nanmean(values.reshape(len(rows), -1, 3)) for values in (past, moved)]
    guesses.append(np.median(np.nan_to_num(value(target - same_phase(season, 7))), 1))
    window_facts = [zero, np.log(windows.spread[used] + 1e-30), (recent[:, :12] == zero).mean(1)]
    window_facts += [nanmean(np.abs(np.diff(recent[:, :13])))]
    window_facts += [nanmean(np.abs(recent[:, season:] - recent[:, :-season]))]
    features = [np.column_stack(guesses) - anchors[:, None], np.column_stack(window_facts)[local_rows], steps]
    features += [means[:, :1] - levels_then[:, :2], *history.step.calendar(history.ticks(series, target))]
    if longest > season and not longest % 52:
        # A holiday shows as a day unlike the same weekday around it, on the same date or 52 weeks before.
        for year in (longest * 365.25 / 364, longest):
            then = target - np.round(year * np.arange(1, 5)).astype(int)
            usual = (value(then - season) + value(then + season)) / 2
            features.append(nanmean(value(then, history.unfilled) - usual))
    known = history.inputs_at(series, target - np.c_[0 * steps, distances[:, 0], 1 + 0 * steps])
    features += [known[:, 0], known[:, 0] - known[:, 1], known[:, 2], history.static[series]]
    return np.nan_to_num(np.column_stack(features).astype(np.float32), nan=MISSING), anchors


MEMBER = TreesForecaster()
