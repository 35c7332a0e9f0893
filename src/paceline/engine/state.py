"""A run's progress. With the tensors of the model, the optimizer and the carry, this is all its state."""

import math
from dataclasses import dataclass, field

from paceline.metrics import Metrics

SMOOTHING = 0.9

Sums = dict[str, list[float]]
"""A [sum, count] pair for each metric's name."""


@dataclass
class Window:
    """The totals accumulated since the training loss was last logged."""

    sums: Sums = field(default_factory=dict)
    steps: int = 0
    items: float = 0.0
    seconds: float = 0.0
    input_seconds: float = 0.0


@dataclass
class Progress:
    """The counters, metrics and timings of a run, which every checkpoint stores."""

    segment_ends: list[int]
    """The last step of the first schedule, and of each extension."""
    steps_completed: int = 0
    stopped_early: bool = False
    is_extended: bool = False
    """Whether training went on after it had finished."""

    latest: dict[str, float] = field(default_factory=dict)
    """The mean metrics of the last step that was not skipped."""
    smoothed_loss: float | None = None
    window: Window = field(default_factory=Window)
    skipped_steps: int = 0
    skipped_in_a_row: int = 0

    valid: Metrics = field(default_factory=dict)
    """The last validation's metrics."""
    start: Metrics = field(default_factory=dict)
    """The validation metrics before the first step, if the model was validated then."""
    best: Metrics = field(default_factory=dict)
    best_step: int | None = None
    validations_since_best: int = 0
    plateau_factor: float = 1.0
    averaging_since: int | None = None
    averaged_steps: int = 0

    items: float = 0.0
    seconds: dict[str, float] = field(default_factory=dict)
    """The time spent on each activity. Only this and the window's times differ between identical runs."""

    @property
    def total_steps(self) -> int:
        return self.segment_ends[-1]

    @property
    def finished(self) -> bool:
        return self.stopped_early or self.steps_completed >= self.total_steps

    @property
    def best_is_last(self) -> bool:
        return self.best_step == self.steps_completed

    @property
    def items_per_second(self) -> float:
        seconds = self.seconds.get("steps", 0.0) + self.seconds.get("input", 0.0)
        return self.items / seconds if seconds else 0.0

    def add_seconds(self, activity: str, seconds: float) -> None:
        self.seconds[activity] = self.seconds.get(activity, 0.0) + seconds

    def count_step(self, sums: Sums, applied: bool) -> None:
        """Record one step's sums. A step that was not `applied` counts as skipped."""
        items = sums["loss"][1]
        self.items += items
        self.window.items += items
        self.window.steps += 1
        if not applied:
            self.skipped_steps += 1
            self.skipped_in_a_row += 1
            return
        self.skipped_in_a_row = 0
        add_sums(self.window.sums, sums)
        self.latest = means(sums)
        if (loss := self.latest.get("loss")) is not None:
            previous = loss if self.smoothed_loss is None else self.smoothed_loss
            self.smoothed_loss = SMOOTHING * previous + (1 - SMOOTHING) * loss

    def count_validation(self, metrics: Metrics, metric: str, goal: str) -> bool:
        """Record a validation, and return whether it is the best so far. An undefined score never is.

        The loss breaks a tie, since a score on few rows is often perfect long before training is done.
        """

        def rank(validation: Metrics) -> tuple[float, float]:
            return (1 if goal == "min" else -1) * (validation[metric] or 0), validation.get("loss") or 0

        self.valid, score = metrics, metrics[metric]
        is_first = self.best.get(metric) is None
        if score is not None and math.isfinite(score) and (is_first or rank(metrics) < rank(self.best)):
            self.best, self.best_step, self.validations_since_best = metrics, self.steps_completed, 0
            return True
        self.validations_since_best += 1
        return False

    def extend(self, segment_ends: list[int]) -> None:
        """Add later segments. The present one runs to its end first, so that its schedule stays as it was."""
        if self.finished:
            self.stopped_early, self.validations_since_best, self.is_extended = False, 0, True
        self.segment_ends += segment_ends


def add_sums(into: Sums, *parts: Sums) -> Sums:
    """Add each metric's total and count to `into`, in place, and return it."""
    for part in parts:
        for name, (total, count) in part.items():
            entry = into.setdefault(name, [0.0, 0.0])
            into[name] = [entry[0] + total, entry[1] + count]
    return into


def means(sums: Sums) -> dict[str, float]:
    return {name: total / count for name, (total, count) in sums.items() if count}
