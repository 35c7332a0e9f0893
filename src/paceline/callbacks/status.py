"""How far a run has come, in one line."""

import math
import time

from paceline.engine.jobs import Watcher
from paceline.engine.state import Progress
from paceline.errors import duration


class Status(Watcher):
    """It calls `show` at most once in `seconds`."""

    seconds = 0.2

    def started(self, progress: Progress, steps_per_epoch: int, unit: str) -> None:
        self._unit, self._first_step = unit, progress.steps_completed
        self._began = self._shown = time.monotonic()

    def stepped(self, progress: Progress) -> None:
        if (now := time.monotonic()) - self._shown < self.seconds:
            return
        self._shown, step, loss = now, progress.steps_completed, progress.smoothed_loss
        left = (now - self._began) / (step - self._first_step) * (progress.total_steps - step)
        parts = [f"{progress.items_per_second:,.0f} {self._unit}/s", f"{duration(left)} left"]
        if loss is not None:
            is_text = self._unit not in ("rows", "items")
            parts.insert(0, f"perplexity {math.exp(min(loss, 30)):,.2f}" if is_text else f"loss {loss:.4f}")
        self.show(step, progress.total_steps, ", ".join(parts))

    def show(self, step: int, total: int, line: str) -> None:
        raise NotImplementedError
