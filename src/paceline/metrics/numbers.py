"""Compute regression metrics."""

from dataclasses import dataclass

import numpy as np

from paceline.metrics import Metrics
from paceline.metrics.classes import ratio


def tweedie_deviance(truth: np.ndarray, predicted: np.ndarray, power: float) -> np.ndarray:
    """Return each row's deviance, for amounts whose mean is about 1. A power of 1 gives Poisson's."""
    truth, predicted = truth.clip(0), predicted.clip(1e-4)
    if power == 1:
        return 2 * (truth * np.log(truth.clip(1e-30) / predicted) - truth + predicted)
    a, b = 1 - power, 2 - power
    return 2 * (truth**b / (a * b) - truth * predicted**a / a + predicted**b / b)


@dataclass
class NumberScores:
    """An accumulator of the weighted sums behind the loss, RMSE, MAE and R²."""

    rows: int = 0
    weight: float = 0.0
    loss: float = 0.0
    squared: float = 0.0
    absolute: float = 0.0
    deviations: float = 0.0
    squared_deviations: float = 0.0

    def add(
        self, truth: np.ndarray, predicted: np.ndarray, losses: np.ndarray, weights: np.ndarray, centre: float
    ) -> None:
        """Accumulate one batch. `centre` is near the mean of `truth`, to keep its variance precise."""
        self.rows += len(truth)
        self.weight += float(weights.sum())
        self.loss += float((weights * losses).sum())
        self.squared += float((weights * np.square(truth - predicted)).sum())
        self.absolute += float((weights * np.abs(truth - predicted)).sum())
        self.deviations += float((weights * (truth - centre)).sum())
        self.squared_deviations += float((weights * np.square(truth - centre)).sum())

    def result(self) -> Metrics:
        total_sum_of_squares = self.squared_deviations - self.deviations**2 / (self.weight or 1)
        has_variance = total_sum_of_squares > 1e-12 * self.squared_deviations
        return {
            "loss": ratio(self.loss, self.weight),
            "rmse": (self.squared / self.weight) ** 0.5 if self.weight else None,
            "mae": ratio(self.absolute, self.weight),
            "r2": 1 - self.squared / total_sum_of_squares if has_variance else None,
            "rows": self.rows,
        }
