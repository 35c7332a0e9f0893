"""The progress displays: their base class, and the bars for a terminal and for a notebook."""

import html
import math
import sys
import time
from typing import Any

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


def make_progress_bar() -> Watcher:
    """Return the progress bar for a notebook or a terminal, or a callback that does nothing elsewhere."""
    shell = ipython.get_ipython() if (ipython := sys.modules.get("IPython")) else None
    if hasattr(shell, "kernel"):
        return NotebookBar()
    return TerminalBar() if sys.stderr and sys.stderr.isatty() else Watcher()


class TerminalBar(Status):
    _bar: Any = None

    def show(self, step: int, total: int, line: str) -> None:
        if not self._bar:
            from rich import progress as bars
            from rich.console import Console

            columns = (
                bars.BarColumn(20),
                bars.TaskProgressColumn(),
                bars.TextColumn("{task.description}", markup=False),
            )
            self._bar = bars.Progress(
                *columns,
                console=Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
            )
            self._task = self._bar.add_task("")
            self._bar.start()
        self._bar.update(self._task, completed=step, total=total, description=line, refresh=True)

    def stopped(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = None

    def fitting_members(self, done: int, total: int, status: str) -> None:
        if total:
            self.show(done, total, "".join(filter(str.isprintable, status)))
        else:
            self.stopped()


class NotebookBar(Status):
    """A progress bar in plain HTML, which needs no widgets. It reuses one cell output for all its runs."""

    _output: Any = None

    def started(self, progress: Progress, steps_per_epoch: int, unit: str) -> None:
        super().started(progress, steps_per_epoch, unit)
        self._progress = progress
        self.show(progress.steps_completed, progress.total_steps, "starting")

    def show(self, step: int, total: int, line: str) -> None:
        self._display(step, total, f"step {step:,} of {total:,}: {line}")

    def fitting_members(self, done: int, total: int, status: str) -> None:
        self._display(*((done, total, status) if total else (1, 1, "the models are trained")))

    def _display(self, step: int, total: int, text: str) -> None:
        from IPython.display import display

        bundle = {
            "text/plain": text,
            "text/html": f'<progress value="{step}" max="{total}"></progress> {html.escape(text)}',
        }
        if self._output:
            self._output.update(bundle, raw=True)
        else:
            self._output = display(bundle, raw=True, display_id=True)

    def stopped(self) -> None:
        step, is_finished = self._progress.steps_completed, self._progress.finished
        total = step if is_finished else self._progress.total_steps
        self.show(step, total, "the network is trained" if is_finished else "stopped")
