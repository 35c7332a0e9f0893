"""95% confidence intervals and paired tests that count independent units, which need not be rows.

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
Interval = list[float]
"""How far the interval reaches below and above the score."""


@dataclass(frozen=True)
class Estimate:
    """A score, and how much each row moves it."""

    value: float
    influence: np.ndarray
    """The score's derivative by the logarithm of each row's weight."""
    share_of: tuple[np.ndarray, ...] = ()
    """For a score from 0 to 1: the weights of each set of rows that it divides by."""


@dataclass(frozen=True)
class Sampling:
    """How the scored rows depend on each other."""

    clusterings: tuple[np.ndarray, ...] = ()
    """Each row's unit, numbered from 0, for each way in which rows go together. The widest interval holds."""
    share: float = 1.0
    """The rows at hand, as a share of all that were scored."""
    cross_validated: bool = False
    """Whether each row was predicted by a model that learnt from the other scored rows."""

    def intervals(
        self, estimates: Mapping[str, Estimate], baselines: Mapping[str, float]
    ) -> dict[str, Interval]:
        """Return each score's interval. There is none where all the rows are one unit."""
        if any(units.min() == units.max() for units in self.clusterings):
            return {}
        return {name: self.interval(estimate, baselines.get(name)) for name, estimate in estimates.items()}

    def interval(self, estimate: Estimate, baseline: float | None = None) -> Interval:
        error, quantile = max(self._errors(estimate.influence), key=math.prod)
        value, gap = estimate.value, 0.0 if baseline is None else estimate.value - baseline
        error *= self._inflation(gap, error)
        if not estimate.share_of:
            return [quantile * error] * 2
        if error > 1e-12 and 0 < value < 1:
            return wilson(value, value * (1 - value) / error**2, quantile)
        # A perfect score does not vary among the rows, so only their number limits it.
        counts = [effective_count(weights, units) for weights in estimate.share_of for units in self._units()]
        return wilson(value, min(counts) / self.share)

    def p_value(self, differences: np.ndarray) -> float:
        """Return the probability of so large a sum if the sign of each unit's difference were a coin toss."""
        error = max(error for error, _ in self._errors(of_mean(differences).influence))
        observed = abs(float(differences.sum())) / self._inflation(float(differences.mean()), error)
        return max(_sign_flip_test(_sums(differences, units), observed) for units in self._units())

    def _units(self) -> tuple[np.ndarray | None, ...]:
        return (None, *self.clusterings)

    def _errors(self, influence: np.ndarray) -> Iterator[tuple[float, float]]:
        """Yield the standard error and Student's quantile for the rows, and then for each clustering."""
        by_row = float(np.square(influence).sum())
        for units in self._units():
            count = max(2.0, effective_count(np.abs(influence), units))
            # The rows that are not at hand would average out some of the noise within each unit.
            variance = float(np.square(_sums(influence, units)).sum()) - (1 - self.share) * by_row
            yield math.sqrt(max(0.0, variance) * count / (count - 1)), _student_quantile(count - 1)

    def _inflation(self, gap: float, error: float) -> float:
        """Return the factor by which cross-validation's standard error exceeds that of a test set.

        Each pair of rows counts twice, as each is predicted from the other. That doubles the variance for a
        model that has learnt only noise, and matters less the further it is from the baseline.
        """
        if not (self.cross_validated and error):
            return 1.0
        return math.sqrt(1 + 1 / (1 + (gap / error / STABLE_GAP) ** 2))


def of_mean(values: np.ndarray, weights: np.ndarray | None = None) -> Estimate:
    weights = np.ones(len(values)) if weights is None else weights
    total = float(weights.sum()) or 1.0
    mean = float((weights * values).sum()) / total
    return Estimate(mean, weights * (values - mean) / total)


def of_ratio(parts: np.ndarray, wholes: np.ndarray) -> Estimate:
    """Estimate a share from each row's weighted part of its numerator and of its denominator."""
    total = float(wholes.sum()) or 1.0
    share = float(parts.sum()) / total
    return Estimate(share, (parts - share * wholes) / total, (wholes,))


def effective_count(weights: np.ndarray, units: np.ndarray | None = None) -> float:
    """Return the number of equal units that would say as much as these weighted rows (Kish's formula)."""
    totals = _sums(weights, units).astype(np.float64)
    return float(totals.sum() ** 2 / (np.square(totals).sum() or 1.0))


def wilson(share: float, count: float, quantile: float = Z) -> Interval:
    """Return Wilson's interval for a share of `count` trials, which stays sensible near 0 and 1."""
    return [share - lower_bound(share, count, quantile), 1 - lower_bound(1 - share, count, quantile) - share]


def lower_bound(share: Any, count: Any, quantile: float) -> Any:
    """Return the lower end of Wilson's interval, for numbers or arrays."""
    reach = quantile * (count * share * (1 - share) + quantile**2 / 4) ** 0.5
    return (share * count + quantile**2 / 2 - reach) / (count + quantile**2)


def _sums(values: np.ndarray, units: np.ndarray | None) -> np.ndarray:
    return values if units is None else np.bincount(units, values)


def _student_quantile(degrees: float) -> float:
    """Approximate the 97.5% point by Cornish and Fisher's series, since importing SciPy's takes longer."""
    return Z + sum(term / degrees**power for power, term in enumerate((2.372, 2.823, 2.556, 1.590), 1))


def _sign_flip_test(differences: np.ndarray, observed: float) -> float:
    """For hits and misses, this is McNemar's exact test."""
    sizes, observed = np.abs(differences[differences != 0]), observed * (1 - 1e-9)
    if not (count := len(sizes)):
        return 1.0
    if count > 2000:
        return math.erfc(observed / math.sqrt(2 * float(np.square(sizes).sum())))
    if sizes.min() == sizes.max():
        extreme = (k for k in range(count + 1) if abs(count - 2 * k) * sizes[0] >= observed)
        return sum(math.comb(count, k) for k in extreme) / 2**count
    signs = np.random.default_rng(0).integers(0, 2, (4999, count), np.int8) * 2 - 1
    return (1 + int((np.abs(signs @ sizes) >= observed).sum())) / 5000
