"""A user's periodic callbacks, and the watchers that display a run's progress."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from paceline.config.periods import in_steps
from paceline.engine.records import Record
from paceline.engine.state import Progress
from paceline.errors import PacelineError


@dataclass(frozen=True)
class View:
    """The state of training that a job's function receives."""

    step: int
    """The number of steps completed."""
    metrics: dict[str, Any]
    """The last step's means, and the last validation's under `valid/`."""
    batch: Any
    """The last step's whole batch, on the model's device."""
    model: Any


@dataclass(frozen=True)
class Job:
    """A callback for `fit`, which is called periodically and at the end of training.

    Args:
        function: It is given a view with the `step`, the latest `metrics`, the `batch` and the `model`.
        every: The period, as a number of steps or as in "2 epochs".

    Example:
        >>> job = paceline.Job(lambda view: print(view.step, view.metrics), every="1 epoch")
    """

    function: Callable[[View], object]
    every: int | str

    def __post_init__(self) -> None:
        try:
            is_valid = in_steps(self.every, 1) is not None
        except ValueError:
            is_valid = False
        if not is_valid:
            raise PacelineError(f'A job\'s "every" is {self.every!r}. Give steps, such as 500, or "1 epoch".')


class Watcher:
    """Receives a run's progress in order to display it. This base class displays nothing."""

    def started(self, progress: Progress, steps_per_epoch: int, unit: str) -> None:
        """Called when training starts. `unit` names what the throughput counts, such as rows."""

    def stepped(self, progress: Progress) -> None:
        """Called after each training step."""

    def recorded(self, record: Record) -> None:
        """Called with each record of metrics that is logged."""

    def stopped(self) -> None:
        """Called when training stops."""

    def fitting_members(self, done: int, total: int, status: str) -> None:
        """Called while an ensemble's other members are awaited, and with a `total` of 0 afterwards."""


class Watchers(Watcher):
    """A watcher that forwards every event to several others."""

    def __init__(self, watchers: Sequence[Watcher]) -> None:
        self._watchers = watchers

    def started(self, progress: Progress, steps_per_epoch: int, unit: str) -> None:
        for watcher in self._watchers:
            watcher.started(progress, steps_per_epoch, unit)

    def stepped(self, progress: Progress) -> None:
        for watcher in self._watchers:
            watcher.stepped(progress)

    def recorded(self, record: Record) -> None:
        for watcher in self._watchers:
            watcher.recorded(record)

    def stopped(self) -> None:
        for watcher in self._watchers:
            watcher.stopped()

    def fitting_members(self, done: int, total: int, status: str) -> None:
        for watcher in self._watchers:
            watcher.fitting_members(done, total, status)
