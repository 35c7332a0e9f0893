"""Fitting a number's prediction intervals to a run's held-out rows."""

from dataclasses import astuple, replace

import numpy as np

from paceline.rows.drift import Drift
from paceline.rows.imputation import input_columns
from paceline.rows.prepared import PreparedRows
from paceline.rows.scoring import Judged
from paceline.rows.spreads import FOLDS, MOST_ROWS, Spread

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
    times = batch.get("periods", batch["rows"])[at].astype(float)
    if columns:
        times, numbers = features.numbers[:, columns.start, 1].astype(float), features.numbers.copy()
        # No later row shares a moment or a day of the year with these, so neither may tell an error's size.
        numbers[:, columns][:, :2] = (0.5, 0, 1)
        features = replace(features, numbers=numbers)
    folds = np.sort(times).searchsorted(times) * FOLDS // len(at)
    spread = Spread.fit(predicted, truth, features, folds, weights, units)
    sizes, learnt_times, slope = spread.sizes(predicted, features), times, 0.0
    if columns:
        learnt_times, slope = _training_trend(prepared, head, columns.start)
    periods = len(np.unique(prepared.parts("valid", rows)))
    drift = Drift.fit((truth - predicted) / sizes, times, periods, learnt_times, slope / sizes.mean())
    return replace(spread, drift=np.array(astuple(drift)))


def _training_trend(prepared: PreparedRows, head: str, column: int) -> tuple[np.ndarray, float]:
    """Return the times of the labelled rows that the delivered model learnt from, and the labels' slope."""
    arrays, rows = prepared.arrays("train"), prepared.learnt_rows()
    rows = rows[:: 1 + len(rows) // TREND_ROWS]
    times, labels = np.asarray(arrays["numbers"])[rows, column, 1], np.asarray(arrays[f"{head}/values"])[rows]
    if not (is_known := ~np.isnan(labels)).any():
        return times.astype(float), 0.0
    times, labels = times[is_known].astype(float), labels[is_known]
    return times, float(np.mean((times - times.mean()) * (labels - labels.mean())) / (times.var() or 1))
