"""The base class of the progress displays, which describes a run's progress in one line."""

import math
import time

from paceline.engine.jobs import Watcher
from paceline.engine.state import Progress
from paceline.errors import format_duration


class Status(Watcher):
    """A callback that formats the loss, speed and time left, and calls `show` at most once in `seconds`."""

    seconds = 0.2

    def started(self, progress: Progress, steps_per_epoch: int, unit: str) -> None:
        self._unit, self._first_step = unit, progress.steps_completed
        self._start_time = self._last_shown_time = time.monotonic()

    def stepped(self, progress: Progress) -> None:
        if (now := time.monotonic()) - self._last_shown_time < self.seconds:
            return
        self._last_shown_time, step, loss = now, progress.steps_completed, progress.smoothed_loss
        seconds_left = (now - self._start_time) / (step - self._first_step) * (progress.total_steps - step)
        parts = [f"{progress.items_per_second:,.0f} {self._unit}/s", f"{format_duration(seconds_left)} left"]
        if loss is not None:
            is_text = self._unit not in ("rows", "items")
            parts.insert(0, f"perplexity {math.exp(min(loss, 30)):,.2f}" if is_text else f"loss {loss:.4f}")
        self.show(step, progress.total_steps, ", ".join(parts))

    def show(self, step: int, total: int, line: str) -> None:
        """Display the current step, the total number of steps and a line of status."""
        raise NotImplementedError
