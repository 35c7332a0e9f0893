"""Normalized conformal prediction intervals: held-out errors, each divided by its expected size.

A forecast's errors also depend on the distance in time from the training rows, and on the season.
"""

import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy

from paceline.errors import PacelineError, pluralize
from paceline.rows.columns.features import Features
from paceline.rows.columns.imputation import input_columns
from paceline.rows.scoring.evaluator import ScoredBatch

if TYPE_CHECKING:
    from paceline.rows.data.prepared import PreparedRows

FILE = "spreads.safetensors"
MAX_ROWS = 10_000
TREND_ROWS = 100_000
BAND_ROWS, MAX_BANDS = 100, 20
FOLDS = 4
VARIANCES = (1e-6, 0.1, 1.5)
"""These prior variances of the coefficients are tried. With the first, only the prediction matters."""
STRETCHES = (1.0, 1.2, 1.45)
"""These factors on the coefficients are tried, since a fit to softened logarithms understates differences."""
BISECTIONS = 24

MARGIN = 0.2
"""This fraction is added to the variance: the ensemble and the errors' sizes were chosen on the validation
period, so a later one's errors tend to be larger."""
MIN_GROWTH, DRIFT_GROWTH = 0.3, 4.0
"""`DRIFT_GROWTH` multiplies the share of the variance that rows near in time have in common. Validation shows
only one draw of that drift. With these, 90% intervals cover 91% on average over random walks, seasons, trends
and backtests of real panels, and less than 85% in one period of five."""
PERIODS = 6
SEASON_POINTS, SEASON_DAYS = 105, 4.4
"""The volatility is kept for so many places in the year, each smoothed over about so many days either way."""
LEVEL_TIMES = 13
"""The level at a time is the median of the labels' means at so many times around it."""


@dataclass(frozen=True)
class ErrorModel:
    """A model of the size of a regression head's errors, with the conformal scores that calibrate it."""

    knots: np.ndarray
    log_sizes: np.ndarray
    """The log of the mean error at each prediction in `knots`."""
    coefficients: np.ndarray
    """The linear model of what a table's columns add to the log error."""
    ratios: np.ndarray
    """The sorted conformal scores: each held-out error divided by its out-of-fold expected size."""
    floor: np.ndarray = field(default_factory=lambda: np.array([-np.inf]))
    """The intervals' lower bound. It is 0 if no label was negative and the head does not record that."""
    independent: np.ndarray = field(default_factory=lambda: np.empty(0))
    """The effective sample size of the ratios, where that is less than their number."""
    drift: np.ndarray = field(default_factory=lambda: np.empty(0))
    """The fields of a `Drift`, for a model that was validated in time."""
    season_column: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    volatility: np.ndarray = field(default_factory=lambda: np.empty(0))
    """If time is a date, `season_column` is its day-of-year feature, which this curve replaces."""

    @staticmethod
    def fit(
        predicted: np.ndarray,
        actual: np.ndarray,
        features: Features,
        folds: np.ndarray,
        weights: np.ndarray | None = None,
        units: np.ndarray | None = None,
    ) -> "ErrorModel":
        """Fit the error model to held-out rows.

        `folds` gives each row one of `FOLDS` fold ids. Rows whose errors may be alike should share one.
        """
        from paceline.rows.models import conjugate_gradient, linear

        errors, rows = np.abs(actual - predicted), np.arange(len(actual))
        # The last fit has all the rows.
        train_mask = (folds[:, None] != np.arange(FOLDS + 1)) | (folds == folds[0]).all()
        bands = [_bin_errors(predicted[mask], errors[mask]) for mask in train_mask.T]
        expected = np.stack([np.interp(predicted, *band) for band in bands], 1)
        coefficients, added = np.zeros(0, np.float32), np.zeros(len(rows))
        if len(rows) >= 2 * BAND_ROWS and not features.is_empty:
            matrix, count = linear.design_matrix(features), len(VARIANCES)
            # The constant keeps an error that happens to be tiny from counting for much.
            labels = np.log(errors[:, None] / np.exp(expected) + 0.25)
            labels, masks = (np.tile(array.astype(np.float32), count) for array in (labels, train_mask))
            variances = np.array([VARIANCES], np.float32).repeat(FOLDS + 1, 1)
            fits, biases = conjugate_gradient.solve(
                matrix, labels, masks, variances, conjugate_gradient.squares
            )
            out_of_fold = (matrix @ fits + biases).reshape(len(rows), count, -1)[rows, :, folds]
            candidates = [(variance, stretch) for variance in range(count) for stretch in STRETCHES]
            relative = errors / np.exp(expected[rows, folds])
            best, stretch = min(
                candidates,
                key=lambda candidate: _laplace_nll(relative, candidate[1] * out_of_fold[:, candidate[0]]),
            )
            full_fit = best * (FOLDS + 1) + FOLDS
            coefficients = stretch * np.append(fits[:, full_fit], biases[full_fit])
            added = stretch * out_of_fold[:, best]
        ratios = errors / np.exp(expected[rows, folds] + added)
        row_weights = np.ones(len(rows)) if weights is None else weights
        independent = _effective_sample_size(ratios, row_weights, units)
        if weights is not None:  # a row takes up a share of the quantiles that goes by its weight
            ratios = np.quantile(ratios, (rows + 0.5) / len(rows), method="inverted_cdf", weights=weights)
        return ErrorModel(*bands[-1], coefficients, np.sort(ratios), independent=np.array([independent]))

    def quantile(self, level: float, head: str) -> float:
        """Return the conformal quantile for a coverage level, as a multiple of the expected error."""
        count = len(self.ratios)
        if math.ceil((count + 1) * level - 1e-9) > count:
            max_level = math.floor(1e4 * count / (count + 1)) / 1e4
            raise PacelineError(
                f'The intervals of "{head}" rest on {pluralize(count, "held-out row")}, too few for a '
                f"level of {level:g}. Ask for {max_level:g} or less."
            )
        rank = math.ceil(count * level * (1 + 1 / self.independent.min(initial=count)) - 1e-9)
        return float(self.ratios[min(count, max(1, rank)) - 1])

    def sizes(self, predicted: np.ndarray, features: Features) -> np.ndarray:
        """Return the expected absolute error of each prediction."""
        log_sizes = np.interp(predicted, self.knots, self.log_sizes)
        if len(self.coefficients):
            from paceline.rows.models import linear

            for column in self.season_column.tolist():
                features = with_volatility(features, column, self.volatility)
            log_sizes += linear.design_matrix(features) @ self.coefficients[:-1] + self.coefficients[-1]
        return np.exp(log_sizes)


def fit_error_model(
    prepared: "PreparedRows", valid: ScoredBatch, head: str, rng: np.random.Generator
) -> ErrorModel | None:
    """Fit a head's conformal error model, or return None if no held-out row is usable for it."""
    batch, predicted = valid.predicted.batch, valid.decisions[head].chosen
    blocks = prepared.preprocessor.blocks()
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
    error_model = ErrorModel.fit(predicted, actual, error_features, folds, weights, units)
    error_model = replace(error_model, **seasonal)
    error_scales = error_model.sizes(predicted, features)
    periods = len(np.unique(prepared.parts("valid", rows)))
    drift = Drift.fit(
        (actual - predicted) / error_scales, times, periods, train_times, slope / error_scales.mean()
    )
    return replace(error_model, drift=np.array(astuple(drift)))


def _sample_training_rows(
    prepared: "PreparedRows", head: str, columns: slice
) -> tuple[np.ndarray, np.ndarray]:
    """Return some numeric feature columns, and the labels, of a sample of the final model's training rows."""
    arrays, rows = prepared.arrays("train"), prepared.trained_rows()
    rows = rows[:: 1 + len(rows) // TREND_ROWS]
    labels = np.asarray(arrays[f"{head}/values"])[rows]
    kept = ~np.isnan(labels) | np.isnan(labels).all()
    return np.asarray(arrays["numbers"])[rows[kept], columns].astype(float), np.nan_to_num(labels[kept])


def with_volatility(features: Features, column: int, volatility: np.ndarray) -> Features:
    """Return the features with the season's volatility in place of the day of the year."""
    numbers = features.numbers.copy()
    row_volatility = np.interp(numbers[:, column, 0], np.linspace(0, 1, len(volatility)), volatility)
    # As a missing number it has only its score, which is stretched so that the penalty leaves it room.
    numbers[:, column] = (0.5, 0, 1)
    numbers[:, column, 1] = 3 * row_volatility
    return replace(features, numbers=numbers)


def pooled_interval(centres: np.ndarray, half_widths: np.ndarray, level: float) -> np.ndarray:
    """Return [2, rows]: the central interval of a mixture, from its parts' [rows, parts] intervals.

    Each part is taken to be logistic, so where they all agree, the interval is theirs.
    """
    scales = half_widths.clip(1e-30) / math.atanh(level)
    shape = (2, len(centres))
    low, high = np.full(shape, (centres - half_widths).min(1)), np.full(shape, (centres + half_widths).max(1))
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        is_below = np.tanh((middle[..., None] - centres) / scales).mean(2) < [[-level], [level]]
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    return (low + high) / 2


def _effective_sample_size(ratios: np.ndarray, weights: np.ndarray, units: np.ndarray | None) -> float:
    """Return the effective sample size: the number of units, if the errors within each are all alike."""
    rows = float(weights.sum() ** 2 / np.square(weights).sum())
    if units is None:
        return rows
    unit_ids, is_large = np.unique(units, return_inverse=True)[1], ratios > np.median(ratios)
    deviations = weights * (is_large - np.average(is_large, weights=weights))
    count = int(unit_ids.max()) + 1
    between = np.square(np.bincount(unit_ids, deviations)).sum() * count / max(1, count - 1)
    effective = rows * np.square(deviations).sum() / between if between > 1e-9 else 0.0
    return float(min(rows, max(count, effective)))


def _laplace_nll(errors: np.ndarray, log_sizes: np.ndarray) -> float:
    """Return the errors' Laplace negative log-likelihood at these scales, with the best common factor."""
    return float(log_sizes.mean() + np.log((errors / np.exp(log_sizes)).mean() + 1e-30))


def _bin_errors(predicted: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bin rows by their prediction, and return each bin's mean prediction and log mean error."""
    bands = np.array_split(np.argsort(predicted), np.clip(len(errors) // BAND_ROWS, 1, MAX_BANDS))
    sizes = np.array([errors[band].mean() for band in bands]).clip(1e-3 * errors.mean() or 1e-30)
    return np.array([predicted[band].mean() for band in bands]), np.log(sizes)


def to_files(error_models: Mapping[str, ErrorModel]) -> dict[str, bytes]:
    """Serialize each head's error model into one safetensors file, keyed by its file name."""
    arrays = {
        f"{head}/{name}": array
        for head, error_model in error_models.items()
        for name, array in vars(error_model).items()
    }
    return {FILE: safetensors.numpy.save(arrays)} if arrays else {}


def from_files(files: Mapping[str, bytes]) -> dict[str, ErrorModel]:
    """Load each head's error model from a saved model's files."""
    by_head: dict[str, dict[str, np.ndarray]] = {}
    for key, array in safetensors.numpy.load(files[FILE]).items() if FILE in files else ():
        head, _, name = key.rpartition("/")
        by_head.setdefault(head, {})[name] = array
    return {head: ErrorModel(**arrays) for head, arrays in by_head.items()}


@dataclass(frozen=True)
class Drift:
    """A model of how forecast errors grow with the time since training. Times are standardized."""

    end: float
    """The last time that the final model trained on."""
    horizon: float
    """How far ahead validation looked."""
    growth: float
    """The variance that each `horizon` of time adds, as a multiple of validation's."""
    slope: float
    """The labels' trend, in expected errors."""

    @staticmethod
    def fit(
        errors: np.ndarray, times: np.ndarray, periods: int, train_times: np.ndarray, slope: float
    ) -> "Drift":
        """Fit the drift to signed, scaled errors at some times, which span `periods` folds."""
        blocks = np.array_split(errors[np.argsort(times, kind="stable")], min(PERIODS * periods, len(errors)))
        shared = np.mean([block.mean() ** 2 for block in blocks]) / (np.mean(errors**2) or 1)
        shared = max(0.0, shared - len(blocks) / len(errors))  # independent errors would give that much
        earlier = train_times[train_times < times.min()]
        horizon = (times.max() - (earlier.max() if len(earlier) else times.min())) / periods or 1.0
        # The end is rounded, since it would otherwise reveal one row's time.
        end = np.ceil(100 * train_times.max() / horizon + 0.5) * horizon / 100
        return Drift(float(end), float(f"{horizon:.3g}"), float(MIN_GROWTH + DRIFT_GROWTH * shared), slope)

    def factors(self, times: np.ndarray) -> np.ndarray:
        """Return the factor on the expected error at each time. Its square grows linearly with time.

        An unknown time counts as the middle of the next period.
        """
        horizons_ahead = np.nan_to_num((times - self.end) / self.horizon, nan=0.5).clip(0)
        return np.sqrt(1 + MARGIN + self.growth * horizons_ahead)


def seasonal_volatility(times: np.ndarray, seasons: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return how far the labels stray from their level at each place in the year, as a log of a factor.

    Validation may hold Christmas and the next period not, or the reverse, and only earlier years tell which
    weeks are hard. `seasons` has each row's place in the year, from 0 to 1.
    """
    _, firsts, time_ids = np.unique(times, return_index=True, return_inverse=True)
    if len(firsts) < LEVEL_TIMES:
        return np.zeros(SEASON_POINTS)
    means = np.bincount(time_ids, labels) / np.bincount(time_ids)
    padded = np.pad(means, LEVEL_TIMES // 2, "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, LEVEL_TIMES)
    deviations, days = np.abs(means - np.median(windows, 1)), np.rint(seasons[firsts] * 365).astype(np.int64)
    gaps = (np.linspace(0, 365, SEASON_POINTS)[:, None] - np.arange(366) + 182.5) % 365 - 182.5
    kernel = np.exp(-0.5 * np.square(gaps / SEASON_DAYS))
    sums = kernel @ np.bincount(days, deviations / (deviations.mean() or 1), 366)
    counts = kernel @ np.bincount(days, minlength=366)
    # A place that few times fall near stays close to the usual, and a calm one keeps half of it.
    return np.log(0.5 + 0.5 * (sums + 0.3) / (counts + 0.3))
