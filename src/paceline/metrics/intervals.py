"""Compute 95% confidence intervals and paired tests over independent units: rows or clusters of rows.

A score's standard error comes from each row's influence on it, summed within each unit. That is what a
bootstrap of whole units estimates, without its noise or its cost.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

Z = 1.96
STABLE_GAP = 8.0
"""At this many standard errors from the baseline, half of a cross-validated model is taken to be noise."""
FEW_UNITS, LARGE_UNIT = 10, 30
"""The sum over this many rows is near enough to normal for a t-test."""
Interval = list[float]
"""These are the distances from the score to the lower and the upper end of its interval."""


@dataclass(frozen=True)
class Estimate:
    """A metric's value, with each row's influence on it."""

    value: float
    influence: np.ndarray
    """This is the derivative of the score with respect to the logarithm of each row's weight."""
    denominator_weights: tuple[np.ndarray, ...] = ()
    """For a score from 0 to 1, these are the row weights of each of its denominators."""


@dataclass(frozen=True)
class Sampling:
    """The dependence between the scored rows, which determines the width of confidence intervals."""

    clusterings: tuple[np.ndarray, ...] = ()
    """Each array has the rows' cluster ids, from 0, under one grouping. The widest interval is used."""
    share: float = 1.0
    """This is the fraction of all scored rows that is in the sample."""
    cross_validated: bool = False
    """This is true for out-of-fold predictions, whose models were trained on the other scored rows."""

    def intervals(
        self, estimates: Mapping[str, Estimate], baselines: Mapping[str, float]
    ) -> dict[str, Interval]:
        """Return each score's interval. There is none where all the rows are one unit."""
        if any(units.min() == units.max() for units in self.clusterings):
            return {}
        return {name: self.interval(estimate, baselines.get(name)) for name, estimate in estimates.items()}

    def interval(self, estimate: Estimate, baseline: float | None = None) -> Interval:
        """Return one score's interval: Wilson's for a score from 0 to 1, and otherwise Student's t."""
        error, quantile = max(self._compute_standard_errors(estimate), key=math.prod)
        value, gap = estimate.value, 0.0 if baseline is None else estimate.value - baseline
        error *= self._compute_cv_inflation(gap, error)
        if not estimate.denominator_weights:
            return [quantile * error] * 2
        if error > 1e-12 and 0 < value < 1:
            return wilson_interval(value, value * (1 - value) / error**2, quantile)
        # A perfect score does not vary among the rows, so only their number limits it.
        counts = [
            effective_sample_size(weights, units)
            for weights in estimate.denominator_weights
            for units in self._list_clusterings()
        ]
        return wilson_interval(value, min(counts) / self.share)

    def p_value(self, differences: np.ndarray) -> float:
        """Return the two-sided p-value of a paired sign-flip test, for the most conservative clustering."""
        error = max(error for error, _ in self._compute_standard_errors(estimate_mean(differences)))
        inflation = self._compute_cv_inflation(float(differences.mean()), error)
        observed = abs(float(differences.sum())) / inflation
        p_values = []
        for units in self._list_clusterings():
            sums = _sum_by_cluster(differences, units)
            are_few_and_large = 1 < len(sums) < FEW_UNITS and len(differences) >= LARGE_UNIT * len(sums)
            p_values.append((_t_test if are_few_and_large else _sign_flip_test)(sums, observed))
        return max(p_values)

    def _list_clusterings(self) -> tuple[np.ndarray | None, ...]:
        """Return every clustering to consider, starting with None for independent rows."""
        return (None, *self.clusterings)

    def _compute_standard_errors(self, estimate: Estimate) -> Iterator[tuple[float, float]]:
        """Yield the standard error and Student's quantile for the rows, and then for each clustering."""
        influence = estimate.influence
        row_variance = float(np.square(influence).sum())
        for units in self._list_clusterings():
            # A few mistakes hold all of a proportion's influence, but Wilson's interval allows for that.
            trials = min((effective_sample_size(w, units) for w in estimate.denominator_weights), default=0.0)
            count = max(2.0, trials, effective_sample_size(np.abs(influence), units))
            variance = float(np.square(_sum_by_cluster(influence, units)).sum())
            # The rows outside the sample would average out some of the noise within each unit.
            variance -= (1 - self.share) * row_variance
            yield math.sqrt(max(0.0, variance) * count / (count - 1)), _approximate_t_quantile(count - 1)

    def _compute_cv_inflation(self, gap: float, error: float) -> float:
        """Return the factor by which cross-validation's standard error exceeds that of a test set.

        Each pair of rows counts twice, as each is predicted from the other. That doubles the variance for a
        model that has fitted only noise, and matters less the further it is from the baseline.
        """
        if not (self.cross_validated and error):
            return 1.0
        return math.sqrt(1 + 1 / (1 + (gap / error / STABLE_GAP) ** 2))


def estimate_mean(values: np.ndarray, weights: np.ndarray | None = None) -> Estimate:
    """Estimate a weighted mean, with each row's influence on it."""
    weights = np.ones(len(values)) if weights is None else weights
    total = float(weights.sum()) or 1.0
    mean = float((weights * values).sum()) / total
    return Estimate(mean, weights * (values - mean) / total)


def estimate_ratio(numerators: np.ndarray, denominators: np.ndarray) -> Estimate:
    """Estimate a ratio of sums from each row's weighted contribution to its numerator and denominator."""
    total = float(denominators.sum()) or 1.0
    ratio = float(numerators.sum()) / total
    return Estimate(ratio, (numerators - ratio * denominators) / total, (denominators,))


def effective_sample_size(weights: np.ndarray, units: np.ndarray | None = None) -> float:
    """Return Kish's effective sample size of weighted rows, or of their clusters if `units` is given."""
    totals = _sum_by_cluster(weights, units).astype(np.float64)
    return float(totals.sum() ** 2 / (np.square(totals).sum() or 1.0))


def wilson_interval(proportion: float, count: float, quantile: float = Z) -> Interval:
    """Return Wilson's interval for a proportion of `count` trials, which stays sensible near 0 and 1."""
    return [
        proportion - wilson_lower_bound(proportion, count, quantile),
        1 - wilson_lower_bound(1 - proportion, count, quantile) - proportion,
    ]


def wilson_lower_bound(proportion: Any, count: Any, quantile: float) -> Any:
    """Return the lower end of Wilson's interval, for numbers or arrays."""
    half_width = quantile * (count * proportion * (1 - proportion) + quantile**2 / 4) ** 0.5
    return (proportion * count + quantile**2 / 2 - half_width) / (count + quantile**2)


def _sum_by_cluster(values: np.ndarray, units: np.ndarray | None) -> np.ndarray:
    return values if units is None else np.bincount(units, values)


def _approximate_t_quantile(degrees: float) -> float:
    """Approximate the 97.5% point by Cornish and Fisher's series, since importing SciPy's takes longer."""
    return Z + sum(term / degrees**power for power, term in enumerate((2.372, 2.823, 2.556, 1.590), 1))


def _t_test(differences: np.ndarray, observed: float) -> float:
    """Return the p-value for a few large units, whose signs alone could never be significant."""
    from scipy.special import stdtr

    error = float(differences.std(ddof=1)) * math.sqrt(len(differences))
    return float(2 * stdtr(len(differences) - 1, -observed / error)) if error else float(not observed)


def _sign_flip_test(differences: np.ndarray, observed: float) -> float:
    """Return the probability that random signs give the differences a sum as extreme as `observed`.

    For differences between correct and incorrect predictions, this is McNemar's exact test.
    """
    magnitudes, observed = np.abs(differences[differences != 0]), observed * (1 - 1e-9)
    if not (count := len(magnitudes)):
        return 1.0
    if count > 2000:
        return math.erfc(observed / math.sqrt(2 * float(np.square(magnitudes).sum())))
    if magnitudes.min() == magnitudes.max():
        extreme = (k for k in range(count + 1) if abs(count - 2 * k) * magnitudes[0] >= observed)
        return sum(math.comb(count, k) for k in extreme) / 2**count
    signs = np.random.default_rng(0).integers(0, 2, (4999, count), np.int8) * 2 - 1
    return (1 + int((np.abs(signs @ magnitudes) >= observed).sum())) / 5000
