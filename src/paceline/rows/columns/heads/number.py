"""The regression head, which predicts one number for each row, and its linear trend in time."""

from dataclasses import asdict, dataclass, replace
from typing import Any, TypedDict

import numpy as np

from paceline.config.heads import NumberHead
from paceline.config.user_config import to_dotted_key
from paceline.data.cache import Arrays
from paceline.data.cells.numbers import NumberFormat
from paceline.errors import PacelineError
from paceline.metrics import estimates
from paceline.metrics.intervals import Estimate
from paceline.metrics.numbers import NumberScores, tweedie_deviance
from paceline.rows.columns.base import ColumnSample, Dense
from paceline.rows.columns.features import Targets
from paceline.rows.columns.head_base import (
    Decision,
    Head,
    HeadCalibration,
    HeadKind,
    RowResults,
    ScoredRows,
    weights_of,
)
from paceline.rows.columns.inputs.date import Dates
from paceline.rows.columns.inputs.number import Numbers
from paceline.rows.columns.row_chunk import Cells
from paceline.run.record import HeadDetails, Measure

PLOTTED_POINTS, PLOTTED_WORST = 1_500, 50

PERIODS = 8
MIN_PERIOD_ROWS = 3
MIN_R2 = 0.9
"""The lowest R² of a line through the periods' means. A random walk or a season seldom reaches it."""
MAX_FITTED_SHARE = 0.75
"""The slope comes from the earliest rows, so that none of the latest, which validate, has a part in it."""
_LOSSES: dict[str, Any] = {
    "l2": "squares",
    "l1": "absolute",
    "quantile": "quantile",
    "poisson": "tweedie",
    "tweedie": "tweedie",
}
_CODECS = {codec.kind: codec for codec in (Numbers, Dates)}


class Trend(TypedDict):
    """A fitted linear trend, with the kind and fields of the codec that reads its time column.

    Models learn the residuals, since trees cannot extrapolate.
    """

    column: str
    kind: str
    codec: dict[str, Any]
    slope: float
    """The change in the label's z-score for each standard deviation of time."""


def fit_trend(labels: np.ndarray, sample: ColumnSample) -> Trend | None:
    """Return the trend of standardised labels over `data.time`, if that is an input and it is linear."""
    data = sample.cells.reading.data
    codec = sample.inputs.get(data.time or "", [None])[0]
    if not data.time or codec is None or type(codec) not in _CODECS.values():
        return None
    trend: Trend = {"column": data.time, "kind": codec.kind, "codec": asdict(codec), "slope": 1.0}
    times, is_known = trend_of(trend, sample.neighbour(data.time).cells), ~np.isnan(labels)
    order = np.argsort(times[is_known], kind="stable")
    times, labels = times[is_known][order], labels[is_known][order]
    valid_share = data.valid if isinstance(data.valid, float) else 0.0
    share = min(MAX_FITTED_SHARE, 0.95 * (1 - valid_share) / (1 + (data.folds or 0)))
    fit_rows = int(times.searchsorted(times[int(share * len(times))])) if len(times) else 0
    is_too_short = fit_rows < PERIODS * MIN_PERIOD_ROWS or len(np.unique(times[:fit_rows])) < PERIODS
    if is_too_short or not np.ptp(labels[:fit_rows]):
        return None
    slope, intercept = np.polyfit(times[:fit_rows], labels[:fit_rows], 1)
    centres, means = _average_by_period(times[:fit_rows], labels[:fit_rows], PERIODS)
    if np.mean(np.square(means - intercept - slope * centres)) > (1 - MIN_R2) * means.var():
        return None
    # Drop the line unless the later rows move by about as much as it predicts.
    later_centres, later_means = _average_by_period(times[fit_rows:], labels[fit_rows:], 3)
    actual, expected = later_means[-1] - means[-1], slope * (later_centres[-1] - centres[-1])
    return trend | {"slope": float(slope)} if abs(actual - expected) < abs(expected) / 2 else None


def trend_of(trend: Trend, times: Cells) -> np.ndarray:
    """Return the trend's value at each time. Like the time feature, it is constant beyond the horizon."""
    codec = _CODECS[trend["kind"]](**trend["codec"])
    encoded = codec.encode(replace(times, reading=times.reading.without_warnings()))
    return trend["slope"] * np.asarray(encoded["numbers"])[:, 0, 1].astype(np.float64)


def _average_by_period(times: np.ndarray, labels: np.ndarray, periods: int) -> np.ndarray:
    """Return the mean time and the mean label of each of `periods` equal runs of rows."""
    return np.array([part.mean(0) for part in np.array_split(np.c_[times, labels], periods)]).T


@dataclass
class NumberLabels(Head):
    """The codec of a regression target, which models learn and predict as a z-score."""

    kind, measure = "number_labels", Measure("mean squared error", sign=-1)
    scoring_parts, has_intervals = ("values",), True
    format: dict[str, Any]
    mean: float
    spread: float
    """The standard deviation of the training labels."""
    sign: int = 0
    """It is 1 if no training label is negative, and -1 if none is positive. Predictions keep that sign."""
    trend: Trend | None = None
    """A linear time trend, if any. Models learn the residuals, and it is added to their outputs."""

    @staticmethod
    def fit(head: NumberHead, sample: ColumnSample) -> "NumberLabels":
        number_format = sample.profile.number_format
        labels = sample.cells.numbers(number_format)
        values = labels[~np.isnan(labels)] if not np.isnan(labels).all() else np.zeros(1)
        mean, std = float(values.mean()), float(values.std()) or 1.0
        sign = 1 if values.min() >= 0 else -1 if values.max() <= 0 else 0
        # Skewed amounts multiply, so no one slope suits the small and the large.
        is_skewed = sign == 1 and np.mean(((values - mean) / std) ** 3) > 1
        trend = None if is_skewed or head.tweedie_power else fit_trend((labels - mean) / std, sample)
        return NumberLabels(asdict(number_format), mean, std, sign, trend)

    def check(self, name: str, settings: NumberHead, is_validated: bool) -> None:
        if settings.tweedie_power and (self.sign != 1 or self.mean <= 0):
            raise PacelineError(
                f"{to_dotted_key(('heads', name, 'loss'))}: {settings.loss} is for counts and amounts, "
                f'but "{name}" '
                f"{'has negative values' if self.sign != 1 else 'is always 0'}. Fix those rows, or use l2."
            )

    def clip_to_sign(self, numbers: np.ndarray) -> np.ndarray:
        """Return the numbers, with 0 for any of a sign that the training labels lack."""
        return numbers.clip(0 if self.sign > 0 else -np.inf, 0 if self.sign < 0 else np.inf)

    def with_sample_weights(self, cells: Cells, weights: np.ndarray) -> "NumberLabels":
        values = cells.numbers(NumberFormat(**self.format))
        if not (counted := ~np.isnan(values) & (weights > 0)).any():
            return self
        mean = float(np.average(values[counted], weights=weights[counted]))
        std = float(np.average(np.square(values[counted] - mean), weights=weights[counted])) ** 0.5
        trend = self.trend and self.trend | {"slope": self.trend["slope"] * self.spread / (std or 1.0)}
        return replace(self, mean=mean, spread=std or 1.0, trend=trend)

    def encode(self, cells: Cells) -> Arrays:
        arrays: Arrays = {"values": cells.numbers(NumberFormat(**self.format))}
        if self.trend and cells.neighbour:
            arrays["trend"] = self.spread * trend_of(self.trend, cells.neighbour(self.trend["column"]))
        return arrays

    def collate(self, arrays: Arrays, rows: np.ndarray) -> Dense:
        batch = super().collate(arrays, rows)
        values, centres = batch["values"], self.mean + batch.get("trend", 0.0)
        z_scores = np.nan_to_num((values - centres) / self.spread).clip(-1e15, 1e15).astype(np.float32)
        return {"labels": z_scores, "values": values, "labelled": ~np.isnan(values)}

    def targets(self, batch: Dense, settings: NumberHead) -> Targets | None:
        if settings.loss not in _LOSSES:
            return None
        return Targets(
            _LOSSES[settings.loss],
            batch["labels"][:, None],
            (batch["labelled"] * weights_of(batch))[:, None].astype(np.float32),
            np.nan if self.trend else -self.mean / self.spread,  # residuals of a trend have no fixed zero
            settings.tweedie_power or settings.quantile,
        )

    def held_out_loss(self, scores: np.ndarray, batch: Dense, settings: NumberHead) -> float:
        return float(weights_of(batch) @ np.square(scores[:, 0] - batch["labels"]))

    def decide(self, scores: np.ndarray, batch: Dense, calibration: HeadCalibration) -> Decision:
        return Decision(self.clip_to_sign(scores[:, 0] * self.spread + self.mean))

    def new_accumulator(self) -> NumberScores:
        return NumberScores()

    def evaluate_rows(
        self,
        decision: Decision,
        outputs: Dense,
        batch: Dense,
        settings: NumberHead,
        accumulator: NumberScores,
    ) -> RowResults:
        labelled, truth = batch["labelled"], batch["values"]
        errors = (decision.chosen - truth) / self.spread
        if power := settings.tweedie_power:
            losses = tweedie_deviance(truth / self.mean, decision.chosen / self.mean, power)
        elif settings.loss == "quantile":
            losses = errors * ((errors > 0) - settings.quantile)
        else:
            losses = np.abs(errors) ** (1 if settings.loss == "l1" else 2)
        weights = weights_of(batch)[labelled]
        accumulator.add(truth[labelled], decision.chosen[labelled], losses[labelled], weights, self.mean)
        squared_errors = np.square(truth - decision.chosen)
        # An error of more than the labels' standard deviation counts as a mistake.
        return RowResults(labelled, None, -squared_errors, squared_errors > self.spread**2, losses)

    def label_issue_scores(self, decision: Decision, batch: Dense) -> np.ndarray:
        """Return each row's absolute error, squashed to between 0 and 1."""
        errors = np.nan_to_num(np.abs(decision.chosen - batch["values"]))
        return errors / (errors + self.spread)

    def details(self, scored: ScoredRows) -> HeadDetails:
        truth, predicted, weights = scored.batch["values"], scored.decision.chosen, scored.weights
        counts, edges = np.histogram(np.nan_to_num(predicted - truth), 30)
        of_mean = estimates.estimate_regression_metrics(truth, np.full_like(truth, self.mean), weights)
        spaced = np.linspace(0, len(truth) - 1, PLOTTED_POINTS).round().astype(int)
        worst = np.argsort(-np.abs(predicted - truth), kind="stable")[:PLOTTED_WORST]
        return {
            "points": np.stack([truth, predicted], 1)[np.union1d(spaced, worst)].tolist(),
            "worst_points": len(worst),
            "residuals": {"counts": counts.tolist(), "edges": edges.tolist()},
            "baseline": estimates.values_of(of_mean),
            "trivial": "the training mean",
        }

    def estimates(self, scored: ScoredRows) -> dict[str, Estimate]:
        truth, predicted = scored.batch["values"], scored.decision.chosen
        return estimates.estimate_regression_metrics(truth, predicted, scored.weights)


KIND = HeadKind(NumberLabels, NumberLabels.fit)
