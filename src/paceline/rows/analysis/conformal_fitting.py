"""Fitting a number's prediction intervals to a run's held-out rows."""

from dataclasses import astuple, replace

import numpy as np

from paceline.rows.analysis.conformal import (
    FOLDS,
    MAX_ROWS,
    Drift,
    ErrorModel,
    seasonal_volatility,
    with_volatility,
)
from paceline.rows.columns.imputation import input_columns
from paceline.rows.data.prepared import PreparedRows
from paceline.rows.scoring.evaluator import ScoredBatch

TREND_ROWS = 100_000


def fit_error_model(
    prepared: PreparedRows, valid: ScoredBatch, head: str, rng: np.random.Generator
) -> ErrorModel | None:
    """Fit a head's conformal error model, or return None if no held-out row is usable for it."""
    batch, predicted, blocks = (
        valid.predicted.batch,
        valid.decisions[head].chosen,
        prepared.preprocessor.blocks(),
    )
    is_usable = valid.results[head].labelled & np.isfinite(predicted) & (batch.get(f"{head}/weights", 1) > 0)
    if not len(sampled := rng.permutation(np.flatnonzero(is_usable))[:MAX_ROWS]):
        return None
    rows, predicted, actual = batch["rows"][sampled], predicted[sampled], batch[f"{head}/values"][sampled]
    weights, units = (batch[key][sampled] if key in batch else None for key in (f"{head}/weights", "units"))
    features = blocks.features(blocks.collator(prepared.arrays("valid"))(rows) | {"rows": rows})
    if not (time := prepared.config.data.time):
        ids = np.arange(len(sampled)) if units is None else np.unique(units, return_inverse=True)[1]
        return ErrorModel.fit(predicted, actual, features, ids % FOLDS, weights, units)

    columns = input_columns(blocks).get(time, {}).get("numbers")
    times = train_times = batch.get("periods", batch["rows"])[sampled].astype(float)
    slope, error_features, seasonal = 0.0, features, {}
    if columns:
        train_features, labels = _sample_training_rows(prepared, head, columns)
        times, train_times = features.numbers[:, columns.start, 1].astype(float), train_features[:, 0, 1]
        slope = float(np.mean((train_times - train_times.mean()) * labels) / (train_times.var() or 1))
        # No later row shares a time with these rows, so the error model must not read the time.
        error_features = replace(features, numbers=features.numbers.copy())
        error_features.numbers[:, columns.start] = (0.5, 0, 1)
        if blocks.inputs[time][0].block_width() > 1:  # a date, whose second number is its day of the year
            earlier = train_times < times.min()
            volatility = seasonal_volatility(
                train_times[earlier], train_features[earlier, 1, 0], labels[earlier]
            )
            error_features = with_volatility(error_features, columns.start + 1, volatility)
            seasonal = {"season_column": np.array([columns.start + 1]), "volatility": volatility}
    folds = np.unique(times, return_inverse=True)[1] % FOLDS
    error_model = replace(
        ErrorModel.fit(predicted, actual, error_features, folds, weights, units), **seasonal
    )
    error_scales = error_model.sizes(predicted, features)
    periods = len(np.unique(prepared.parts("valid", rows)))
    drift = Drift.fit(
        (actual - predicted) / error_scales, times, periods, train_times, slope / error_scales.mean()
    )
    return replace(error_model, drift=np.array(astuple(drift)))


def _sample_training_rows(prepared: PreparedRows, head: str, columns: slice) -> tuple[np.ndarray, np.ndarray]:
    """Return some numeric feature columns, and the labels, of a sample of the final model's training rows."""
    arrays, rows = prepared.arrays("train"), prepared.trained_rows()
    rows = rows[:: 1 + len(rows) // TREND_ROWS]
    labels = np.asarray(arrays[f"{head}/values"])[rows]
    kept = ~np.isnan(labels) | np.isnan(labels).all()
    return np.asarray(arrays["numbers"])[rows[kept], columns].astype(float), np.nan_to_num(labels[kept])
