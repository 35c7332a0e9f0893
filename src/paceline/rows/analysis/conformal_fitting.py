"""Fitting a number's prediction intervals to a run's held-out rows."""

from dataclasses import astuple, replace

import numpy as np

from paceline.rows.analysis.conformal import FOLDS, MOST_ROWS, Spread, with_volatility
from paceline.rows.analysis.error_drift import Drift, seasonal_volatility
from paceline.rows.columns.imputation import input_columns
from paceline.rows.data.prepared import PreparedRows
from paceline.rows.scoring.evaluator import Judged

TREND_ROWS = 100_000


def fit_spread(
    prepared: PreparedRows, valid: Judged, head: str, random: np.random.Generator
) -> Spread | None:
    """Return the head's spread, or None if no held-out row counts for it."""
    batch, predicted, blocks = valid.predicted.batch, valid.decisions[head].chosen, prepared.layout.blocks()
    counts = valid.verdicts[head].labelled & np.isfinite(predicted) & (batch.get(f"{head}/weights", 1) > 0)
    if not len(at := random.permutation(np.flatnonzero(counts))[:MOST_ROWS]):
        return None
    rows, predicted, truth = batch["rows"][at], predicted[at], batch[f"{head}/values"][at]
    weights, units = (batch[key][at] if key in batch else None for key in (f"{head}/weights", "units"))
    features = blocks.features(blocks.collator(prepared.arrays("valid"))(rows) | {"rows": rows})
    if not (time := prepared.config.data.time):
        ids = np.arange(len(at)) if units is None else np.unique(units, return_inverse=True)[1]
        return Spread.fit(predicted, truth, features, ids % FOLDS, weights, units)

    columns = input_columns(blocks).get(time, {}).get("numbers")
    times = learnt_times = batch.get("periods", batch["rows"])[at].astype(float)
    slope, read, seasonal = 0.0, features, {}
    if columns:
        learnt, labels = _learnt_rows(prepared, head, columns)
        times, learnt_times = features.numbers[:, columns.start, 1].astype(float), learnt[:, 0, 1]
        slope = float(np.mean((learnt_times - learnt_times.mean()) * labels) / (learnt_times.var() or 1))
        # No later row shares a moment with these, so it may not tell an error's size.
        read = replace(features, numbers=features.numbers.copy())
        read.numbers[:, columns.start] = (0.5, 0, 1)
        if blocks.inputs[time][0].block_width() > 1:  # a date, whose second number is its day of the year
            earlier = learnt_times < times.min()
            volatility = seasonal_volatility(learnt_times[earlier], learnt[earlier, 1, 0], labels[earlier])
            read = with_volatility(read, columns.start + 1, volatility)
            seasonal = {"season_column": np.array([columns.start + 1]), "volatility": volatility}
    folds = np.unique(times, return_inverse=True)[1] % FOLDS
    spread = replace(Spread.fit(predicted, truth, read, folds, weights, units), **seasonal)
    sizes, periods = spread.sizes(predicted, features), len(np.unique(prepared.parts("valid", rows)))
    drift = Drift.fit((truth - predicted) / sizes, times, periods, learnt_times, slope / sizes.mean())
    return replace(spread, drift=np.array(astuple(drift)))


def _learnt_rows(prepared: PreparedRows, head: str, columns: slice) -> tuple[np.ndarray, np.ndarray]:
    """Return some columns of the numbers, and the labels, of the rows that the delivered model learnt."""
    arrays, rows = prepared.arrays("train"), prepared.learnt_rows()
    rows = rows[:: 1 + len(rows) // TREND_ROWS]
    labels = np.asarray(arrays[f"{head}/values"])[rows]
    kept = ~np.isnan(labels) | np.isnan(labels).all()
    return np.asarray(arrays["numbers"])[rows[kept], columns].astype(float), np.nan_to_num(labels[kept])
